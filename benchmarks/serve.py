"""`edgecap serve` under load, on loopback. A subcommand exits with 1 if the server did wrong.

python -m benchmarks.serve speed | overload | mixed | soak
"""

import asyncio
import base64
import io
import json
import random
import resource
import time
from collections import Counter
from contextlib import ExitStack
from itertools import cycle, islice
from pathlib import Path

import click
import numpy as np
import uvloop
from PIL import Image, ImageOps

from benchmarks.serve_load import Link, Load, Running, closed_loop, post, running
from benchmarks.serve_soak import soak
from runtime.captioner import Captioner
from runtime.cli import command, model_option
from runtime.errors import EdgecapError
from runtime.serve import limits
from tests.runtime.serve.stage import Client, wait_until

ROOT = Path(__file__).parents[1]
CLIENTS, ROUNDS = 32, 5
MOST_LINKS = 3000
RESET = 0  # the status of a request whose connection, one too many, was closed under it


def encoded(image: Image.Image, kind: str) -> bytes:
    file = io.BytesIO()
    image.save(file, kind, quality=90)
    return file.getvalue()


def serving(model: object, *more: object) -> tuple[object, ...]:
    return ("runtime.serve", "--port", 0, *(("--model", model) if model else ()), *more)


def library(captioner: Captioner, photos: list[bytes], clients: int, count: int) -> Load:
    images, seconds = list(islice(cycle(photos), count)), []
    wall, cpu = time.perf_counter(), time.process_time()
    if clients > 1:
        list(captioner.caption_many(images))
    else:
        for image in images:
            began = time.perf_counter()
            captioner.caption(image)
            seconds.append(time.perf_counter() - began)
    return Load(seconds, count / (time.perf_counter() - wall), (time.process_time() - cpu) / count, 0.0)


@command
@click.option("--photos", type=click.Path(exists=True, path_type=Path), default=ROOT / "examples")
@click.option(
    "--count", default=1600, help="Requests in each round of 32 clients. One client sends an eighth."
)
@click.option("--peer", "peers", multiple=True, help="A row of `edgecap compare`, such as openvino-int8.")
@click.option(
    "--data", type=click.Path(exists=True), default=ROOT / "examples", help="Calibrates a peer's int8."
)
@model_option
def speed(photos: Path, count: int, peers: tuple[str, ...], data: str, model: str | None) -> None:
    """Latency and throughput on 500 x 375 JPEGs, beside the library and plain FastAPI handlers."""
    files = sorted(photos.glob("*.jpg"))[:200]
    jpegs = [encoded(ImageOps.fit(Image.open(file).convert("RGB"), (500, 375)), "JPEG") for file in files]
    requests, captioner = [post("/caption", jpeg) for jpeg in jpegs], Captioner(model)
    with ExitStack() as stack:
        servers: dict[str, Running | None] = {"library": None}
        servers["edgecap serve"] = stack.enter_context(running(*serving(model)))
        for peer in peers:
            arguments = (peer, data, *(("--model", model) if model else ()))
            servers[f"FastAPI, {peer}"] = stack.enter_context(running("benchmarks.serve_peer", *arguments))

        def measure(server: Running | None, clients: int, total: int) -> Load:
            if server is None:
                return library(captioner, jpegs, clients, total)
            return uvloop.run(closed_loop(server, requests, clients, total))

        rounds = [  # in turns, so that a busy moment costs all alike; the first warms up
            {
                name: (measure(one, 1, count // 8), measure(one, CLIENTS, count))
                for name, one in servers.items()
            }
            for _ in range(ROUNDS + 1)
        ][1:]
    print(f"{captioner.bundle.name}, {captioner.precision}, {captioner.threads} cores, {len(jpegs)} photos")
    latency, rate, share = {}, {}, {}
    for name in servers:
        alone, together = zip(*(one[name] for one in rounds), strict=True)
        latency[name], p99 = 1000 * np.percentile([load.seconds for load in alone], [50, 99])
        rate[name] = np.median([load.rate for load in together])
        share[name] = np.median([load.client_cpu * load.rate for load in together]) / captioner.threads
        sending = 1000 * np.mean([load.client_cpu for load in alone])
        cpu = [1000 * np.mean([load.server_cpu for load in loads]) for loads in (alone, together)]
        print(
            f"{name:24} one client: median {latency[name]:.2f} ms, p99 {p99:.2f}, CPU {cpu[0]:.2f}, "
            f"load generator {sending:.2f}; "
            f"{CLIENTS} clients: {rate[name]:.0f}/s, CPU {cpu[1]:.2f} ms, load generator {share[name]:.1%}"
        )
    possible = rate["library"] * (1 - share["edgecap serve"])
    print(f"beyond the library: {latency['edgecap serve'] - latency['library']:.2f} ms")
    print(f"of caption_many's rate, less the load generator's share: {rate['edgecap serve'] / possible:.0%}")


async def flood(server: Running, request: bytes, rate: float, count: int) -> Counter[int]:
    """Send on a timetable, whether or not earlier requests have been answered, and print what came of it."""
    idle: list[Link] = []
    links, seconds, peak = asyncio.Semaphore(MOST_LINKS), {200: [], 503: []}, 0.0
    statuses: Counter[int] = Counter()

    async def send() -> None:
        async with links:
            while idle and idle[-1].writer.is_closing():
                idle.pop()
            link = idle.pop() if idle else await Link.to(server)
            sent = time.perf_counter()
            try:
                status, _ = await link.ask(request)
            except (ConnectionError, asyncio.IncompleteReadError):
                status = RESET
                link.writer.close()
            seconds.setdefault(status, []).append(time.perf_counter() - sent)
            statuses[status] += 1
            if not link.writer.is_closing():
                idle.append(link)

    began, tasks = time.perf_counter(), []
    while len(tasks) < count:
        due = min(count, 1 + int((time.perf_counter() - began) * rate))
        tasks += [asyncio.create_task(send()) for _ in range(due - len(tasks))]
        peak = max(peak, server.megabytes())
        await asyncio.sleep(0.01)
    while (await asyncio.wait(tasks, timeout=0.05))[1]:
        peak = max(peak, server.megabytes())
    took = time.perf_counter() - began
    seconds = {status: each for status, each in seconds.items() if each}
    waits = ", ".join(
        f"{len(s)} x {status or 'reset'} (median {1000 * np.median(s):.0f} ms)"
        for status, s in seconds.items()
    )
    print(f"  {count} requests in {took:.1f} s: {waits}; peak {peak:.0f} MB")
    for link in idle:
        link.writer.close()
    return statuses


@command
@click.option("--seconds", default=20.0, help="Of each flood of small requests.")
@model_option
def overload(seconds: float, model: str | None) -> None:
    """Ten times the server's rate, twice; then ten times the bytes that its queue holds."""
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(2 * MOST_LINKS, most), most))
    # Few bytes and slow to decode, so that a generator that shares the cores can offer ten times the rate.
    photo = Image.open(ROOT / "examples" / "coffee.jpg").quantize(4).resize((1600, 1200))
    image = encoded(photo, "PNG")
    small, large = post("/caption", image), post("/caption", image.ljust(20 * limits.MEGABYTE, b"\0"))
    with running(*serving(model)) as server:
        capacity = uvloop.run(closed_loop(server, [small], CLIENTS, 256)).rate
        print(f"capacity {capacity:.0f}/s, in {server.megabytes():.0f} MB; offering {10 * capacity:.0f}/s")
        floods = [
            uvloop.run(flood(server, small, 10 * capacity, int(10 * capacity * seconds))) for _ in range(2)
        ]
        print("20 MB bodies, all at once")
        floods.append(uvloop.run(flood(server, large, 1e6, 10 * limits.MAX_QUEUED_BYTES // len(large) + 1)))
        after = uvloop.run(closed_loop(server, [small], CLIENTS, 256)).rate
        print(f"afterwards {after:.0f}/s, in {server.megabytes():.0f} MB; {len(server.log)} lines of log")
    if any(set(statuses) - {RESET} != {200, 503} for statuses in floods):
        raise EdgecapError("each flood should be partly served and partly refused, and nothing else")


def telling_images(captioner: Captioner) -> list[tuple[bytes, str, float]]:
    """Small images with their captions and confidences, no two replies alike."""
    noise, found = np.random.default_rng(0), []
    images = [
        encoded(Image.fromarray(noise.integers(0, 256, (2, 2, 3), np.uint8)), "PNG") for _ in range(1500)
    ]
    for image, caption in zip(images, captioner.caption_many(images), strict=True):
        if all(text != caption.text or abs(other - caption.confidence) > 5e-4 for _, text, other in found):
            found.append((image, caption.text, caption.confidence))
    return found


def good_request(route: int, images: list[bytes]) -> bytes:
    inline = [base64.b64encode(image).decode() for image in images]
    parts = [{"type": "image_url", "image_url": {"url": f"data:image/png;base64,{one}"}} for one in inline]
    path, body = [
        ("/v1/chat/completions", {"messages": [{"role": "user", "content": parts}]}),
        ("/api/generate", {"images": inline, "stream": False}),
        ("/api/chat", {"messages": [{"role": "user", "images": inline}]}),
    ][route]
    return post(path, json.dumps(body).encode())


def is_right(body: bytes, expected: list[tuple[bytes, str, float]]) -> bool:
    reply = json.loads(body.splitlines()[-1])
    records = reply.get("captions", [reply])
    return len(records) == len(expected) and all(
        record.get("caption") == text and abs(record["confidence"] - confidence) < 2e-4
        for record, (_, text, confidence) in zip(records, expected, strict=True)
    )


async def mix(server: Running, known: list[tuple[bytes, str, float]], count: int) -> Counter[str]:
    dice, turns, outcomes, image = random.Random(0), iter(range(count)), Counter[str](), known[0][0]
    bad = [
        (post("/caption", b"not an image"), 400),
        (post("/caption", image[:45]), 400),
        (good_request(0, [image, b"not an image", image]), 400),
        (good_request(1, [image] * (limits.MAX_IMAGES + 1)), 413),
        (post("/api/chat", b'{"messages": ['), 400),
        (post("/api/generate", b'{"format": "json"}'), 400),
        (post("/caption", image, host="other.example"), 403),
        (post("/caption", image, "Origin: http://other.example"), 403),
        (post("/other", image), 404),
    ]
    leaving = [
        post("/caption", image),
        post("/caption", image)[:-9],
        post("/caption", b"", length=10**9),
        b"junk\r\n",
    ]

    async def client() -> None:
        link = await Link.to(server)
        for _ in turns:
            if (kind := dice.random()) < 0.03:
                link.writer.write(dice.choice(leaving))
                link.writer.close()
                link = await Link.to(server)
                outcomes["abandoned"] += 1
            elif kind < 0.3:
                request, status = dice.choice(bad)
                outcomes["refused" if (await link.ask(request))[0] == status else "WRONG"] += 1
            else:
                chosen = dice.sample(known, 1 if kind < 0.7 else dice.randint(1, 3))
                images = [one[0] for one in chosen]
                request = (
                    post("/caption", images[0]) if kind < 0.7 else good_request(dice.randrange(3), images)
                )
                outcomes["right" if is_right((await link.ask(request))[1], chosen) else "WRONG"] += 1
        link.writer.close()

    await asyncio.gather(*(client() for _ in range(2 * CLIENTS)))
    return outcomes


async def terminate(server: Running, known: list[tuple[bytes, str, float]]) -> int:
    """SIGTERM with a request in hand for each image. Gives how many were then answered rightly."""
    links, requests = [await Link.to(server) for _ in known], [post("/caption", one[0]) for one in known]
    for link, request in zip(links, requests, strict=True):
        link.writer.write(request[:-1])
    await asyncio.to_thread(
        wait_until, lambda: Client(server.url).metric("edgecap_queued_images") == len(known)
    )
    server.process.terminate()
    await asyncio.sleep(1)
    replies = await asyncio.gather(*(link.ask(one[-1:]) for link, one in zip(links, requests, strict=True)))
    return sum(is_right(body, [one]) for (_, body), one in zip(replies, known, strict=True))


@command
@click.option("--count", default=100_000)
@click.option("--model", default=str(ROOT / "tests" / "format1" / "bundle"), help="The default is tiny.")
def mixed(count: int, model: str) -> None:
    """Good requests on every route among bad and abandoned ones, each reply checked; then SIGTERM."""
    known = telling_images(Captioner(model))
    with running(*serving(model, "--threads", 2)) as server:
        outcomes = uvloop.run(mix(server, known, count // 10))
        early = server.megabytes()
        outcomes += uvloop.run(mix(server, known, count - count // 10))
        print(f"{count} requests over {len(known)} images: {dict(outcomes)}; {outcomes['WRONG']} wrong")
        print(f"{early:.0f} MB after a tenth, {server.megabytes():.0f} MB at the end")
        finished, code = uvloop.run(terminate(server, known[:200])), server.process.wait(60)
        print(
            f"SIGTERM: {finished} of {len(known[:200])} finished; exit {code}; {len(server.log)} lines of log"
        )
    if outcomes["WRONG"] or finished != len(known[:200]) or code:
        raise EdgecapError("a reply was wrong or missing")


if __name__ == "__main__":
    click.Group(commands=[speed, overload, mixed, soak], help=__doc__)()
