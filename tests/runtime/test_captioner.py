import io
import json
import math
import os
import shutil
import subprocess
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from itertools import count, islice

import numpy as np
import pytest
from click.testing import CliRunner
from PIL import Image, ImageSequence

from runtime import BackendError, BundleError, Captioner, EdgecapError, ImageError, ModelError
from runtime.beams import Postprocessor, Trace
from runtime.bundle import Bundle, read_manifest
from runtime.check import main as check
from runtime.manifest import manifest_digest
from runtime.vocabulary import Vocabulary, sentence
from tests.pictures import picture

IMAGES, TRUTH = zip(*(picture(index) for index in range(8)), strict=True)


@pytest.fixture(scope="module")
def captioner(bundle):
    return Captioner(bundle, "cpu")


@pytest.fixture
def copy(bundle, tmp_path):
    return shutil.copytree(bundle, tmp_path / "copy")


def reseal(folder, change):
    manifest = json.loads((folder / "manifest.json").read_text())
    change(manifest)
    (folder / "manifest.json").write_text(json.dumps({**manifest, "digest": manifest_digest(manifest)}))


def test_a_path_bytes_an_image_and_an_array_give_one_caption(captioner, tmp_path):
    Image.fromarray(IMAGES[0]).save(path := tmp_path / "ball.png")
    sources = [path, str(path), path.read_bytes(), Image.open(io.BytesIO(path.read_bytes())), IMAGES[0]]
    assert len({captioner.caption(source) for source in sources}) == 1
    assert captioner.caption(path).text == TRUTH[0]


def test_many_is_lazy_and_in_order_even_when_the_source_reuses_its_array(captioner):
    frame = np.empty_like(IMAGES[0])

    def endless():
        for index in count():
            frame[:] = IMAGES[index % 8]
            yield frame

    assert [caption.text for caption in islice(captioner.caption_many(endless(), batch=3), 24)] == list(
        TRUTH
    ) * 3


def test_a_bad_image_raises_at_its_turn_or_takes_its_place(captioner):
    sources = [IMAGES[0], b"not a picture", IMAGES[1]]
    first, error, last = captioner.caption_many(sources, errors="return")
    assert (first.text, type(error), last.text) == (TRUTH[0], ImageError, TRUTH[1])
    results = captioner.caption_many(sources)
    assert next(results).text == TRUTH[0]
    with pytest.raises(ImageError):
        next(results)


def test_threads_share_one_captioner(captioner):
    with ThreadPoolExecutor(6) as pool:
        assert [caption.text for caption in pool.map(captioner.caption, IMAGES * 20)] == list(TRUTH) * 20


@pytest.mark.parametrize("level", [0, 255])
@pytest.mark.parametrize("precision", ["fp32", "fp16", "int8"])
def test_blank_frames_give_numbers(bundle, precision, level):
    caption = Captioner(bundle, "cpu", precision).caption(np.full((90, 120, 3), level, np.uint8))
    assert np.isfinite(caption.score) and 0 <= caption.confidence <= 1


def test_a_nan_never_becomes_a_caption(bundle):
    postprocessor = Bundle.open(bundle).postprocessor()
    assert postprocessor.caption([Trace([[1], [0]], [[0], [0]], [-1.0])], 0.0).words == (
        postprocessor.vocabulary.words[1],
    )
    assert isinstance(postprocessor.caption([Trace([[1], [0]], [[0], [0]], [np.nan])], 0.0), ModelError)
    assert isinstance(postprocessor.caption([Trace([[1], [0]], [[0], [0]], [-1.0])], np.nan), ModelError)


@pytest.mark.parametrize(("stated", "unsure"), [(0.5, True), (0.0, False), (None, False)])
def test_a_caption_is_unsure_by_its_models_own_threshold(stated, unsure):
    postprocessor = Postprocessor(Vocabulary(("_", "dog")), 0.0, (0, 0), 0, False, stated)
    caption = postprocessor.caption([Trace([[1], [0]], [[0], [0]], [-1.0])], math.log(0.4 / 0.6))
    assert (caption.confidence, caption.unsure) == (pytest.approx(0.4), unsure)
    assert (str(caption), caption.marked) == ("dog", "unsure: dog" if unsure else "dog")


def test_clitics_are_joined_again():
    assert sentence(["the", "dog", "'s", "ball", "is", "n't", "'small"]) == "the dog's ball isn't 'small"


def flip_a_byte(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)


@pytest.mark.parametrize(
    ("name", "harm", "message"),
    [
        ("fp32/step.onnx", os.remove, "is missing"),
        ("fp32/step.onnx", flip_a_byte, "has been altered"),
        ("int8/encoder.onnx", lambda path: path.write_bytes(b""), "cut short"),
        ("manifest.json", lambda path: path.write_text("{"), "is damaged"),
        (
            "manifest.json",
            lambda path: path.write_text(path.read_text().replace('"ball"', '"bell"')),
            "has been altered",
        ),
        (
            "manifest.json",
            lambda path: reseal(path.parent, lambda manifest: manifest.update(format=2)),
            "upgrade",
        ),
    ],
)
def test_a_harmed_file_is_named_when_the_bundle_is_opened(copy, name, harm, message):
    harm(copy / name)
    with pytest.raises(BundleError, match=message) as raised:
        Captioner(copy, "cpu", "fp32")
    assert str(copy / name) in str(raised.value)


def test_line_endings_changed_by_a_checkout_do_no_harm(copy):
    (copy / "manifest.json").write_bytes((copy / "manifest.json").read_bytes().replace(b"\n", b"\r\n"))
    assert Captioner(copy).caption(IMAGES[0]).text == TRUTH[0]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"beam": 0}, "beam"),
        ({"direction": "backward"}, "no backward decoder"),
        ({"backend": "tpu"}, "backend"),
    ],
)
def test_wrong_options_are_named(bundle, options, message):
    with pytest.raises(EdgecapError, match=message):
        Captioner(bundle, **options)


def test_a_precision_that_the_bundle_lacks_is_an_error(copy):
    reseal(copy, lambda manifest: manifest["precisions"].pop("int8"))
    with pytest.raises(BackendError, match="no int8"):
        Captioner(copy, "cpu", "int8")


def test_check_passes_a_good_bundle_and_fails_one_that_says_something_else(copy, bundle_of):
    assert CliRunner().invoke(check, ["--model", str(copy)]).exit_code == 0
    with np.load(copy / "probes.npz") as stored:
        probes = dict(stored)
    np.savez(copy / "probes.npz", **{**probes, "tokens": np.where(probes["tokens"] > 0, 1, probes["tokens"])})
    from export.bundling import seal

    seal(copy, read_manifest(copy))
    result = CliRunner().invoke(check, ["--model", str(copy), "--backend", "cpu"])
    assert result.exit_code == 1
    assert [line.split()[1:3] for line in result.stdout.splitlines()] == [
        ["int8", "failed"],
        ["fp32", "failed"],
    ]


def test_captioning_needs_no_torch_opens_no_socket_and_leaves_no_thread_spinning(bundle, tmp_path):
    Image.fromarray(IMAGES[0]).save(tmp_path / "ball.png")
    script = """
import os, sys, threading, time, psutil
sys.addaudithook(lambda event, _: event.startswith("socket.") and os._exit(3))
from runtime import Captioner
captioner = Captioner(sys.argv[1], "cpu", threads=2)
worker = threading.Thread(target=lambda: print(*captioner.caption_many(sys.argv[2:]), captioner.caption(sys.argv[2])))
worker.start(), worker.join()
assert not {"torch", "onnx", "cv2"} & set(sys.modules)
assert os.environ["ORT_DISABLE_TELEMETRY"] == "1" and not psutil.Process().net_connections()
for lanes in captioner._lanes._idle.values():
    options = lanes[0].encoder.session.get_session_options()
    assert options.get_session_config_entry("session.force_spinning_stop") == "1"
"""
    environment = {key: value for key, value in os.environ.items() if key != "ORT_DISABLE_TELEMETRY"}
    done = subprocess.run(
        [sys.executable, "-c", script, bundle, tmp_path / "ball.png"],
        capture_output=True,
        text=True,
        env=environment,
    )
    assert (done.returncode, done.stdout.strip()) == (0, f"{TRUTH[0]} {TRUTH[0]}"), done.stderr


def test_the_pages_of_one_pil_image_get_their_own_captions(bundle, tmp_path):
    pages, truths = zip(*map(picture, range(1000, 1004)), strict=True)
    first, *rest = map(Image.fromarray, pages)
    first.save(tmp_path / "pages.tif", save_all=True, append_images=rest)
    with Image.open(tmp_path / "pages.tif") as image:
        captions = Captioner(bundle, "cpu").caption_many(ImageSequence.Iterator(image))
        assert tuple(caption.text for caption in captions) == truths


def test_open_files_are_captioned_even_if_closed_before_their_turn(captioner, tmp_path):
    def files():
        for index, pixels in enumerate(IMAGES):
            Image.fromarray(pixels).save(tmp_path / "ball.png")
            with (tmp_path / "ball.png").open("rb") as file:
                yield Image.open(file) if index % 2 else file

    assert tuple(caption.text for caption in captioner.caption_many(files())) == TRUTH
    with pytest.raises(EdgecapError, match="for one image, call caption"):
        captioner.caption_many(io.BytesIO(b"one\nfile"))


@pytest.mark.parametrize("kind", ["array", "bytes"])
def test_reading_ahead_does_not_hold_every_large_image(bundle, monkeypatch, kind):
    monkeypatch.setattr("runtime.captioner.READ_AHEAD_BYTES", 4 << 20)
    captioner, frame = Captioner(bundle, "cpu", threads=4), IMAGES[0].repeat(12, 0).repeat(12, 1)
    Image.fromarray(IMAGES[0]).save(file := io.BytesIO(), "PNG")
    images = (frame if kind == "array" else file.getvalue() + bytes(frame.nbytes) for _ in range(64))
    captioner.caption(frame)
    tracemalloc.start()
    try:
        assert [caption.text for caption in captioner.caption_many(images)] == [TRUTH[0]] * 64
        assert tracemalloc.get_traced_memory()[1] < 32 * frame.nbytes
    finally:
        tracemalloc.stop()


def test_a_models_failure_is_not_an_images(bundle, monkeypatch):
    captioner = Captioner(bundle, "cpu")
    monkeypatch.setattr("runtime.beams.winner", lambda *_: None)
    results = captioner.caption_many([IMAGES[0], b"not a picture"], errors="return")
    assert [type(result) for result in results] == [ModelError, ImageError]
    with pytest.raises(ModelError) as raised:
        captioner.caption(IMAGES[0])
    assert not isinstance(raised.value, ImageError)
