"""The same `Captioner` on every worker of a Ray cluster."""

import itertools
import json
import logging
import os
import pickle
import re
import site
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from runtime.captioner import Captioner
from runtime.errors import EdgecapError
from runtime.files import cache_folder, replacing
from runtime.locate import MANIFEST
from runtime.result import Caption, Result

LOCAL = "local"
CHUNK = 128  # photos per task: the work that is done again when a worker dies
_START_RETRIES = 3  # for workers that die while loading the model; later deaths are always retried


def is_address(text: str) -> bool:
    return text in (LOCAL, "auto") or re.fullmatch(r"[^/\\]+:\d+", text) is not None


@contextmanager
def offline_ray() -> Iterator[None]:
    """Keep a Ray that is imported and started inside this block on loopback, and silent."""
    with tempfile.TemporaryDirectory() as home:
        # Even with statistics off, Ray asks cloud metadata servers where it runs unless it finds this file.
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        settings = {
            "HOME": home,
            "USERPROFILE": home,
            "PYTHONUSERBASE": site.getuserbase(),  # this and the next would otherwise move with HOME
            "EDGECAP_CACHE": str(cache_folder("")),
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_USAGE_STATS_REPORT_URL": "off",  # or it reports that statistics are off
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on any system: 127.0.0.1 and no other address
        }
        before = {name: os.environ[name] for name in settings if name in os.environ}
        os.environ.update(settings)
        try:
            yield
        finally:
            for name in settings:
                del os.environ[name]
            os.environ.update(before)


@contextmanager
def ray_cluster(address: str = LOCAL) -> Iterator[None]:
    """For this block, join the cluster at `HOST:PORT` or `auto`, or start one on this machine."""
    with ExitStack() as stack:
        if address == LOCAL:
            stack.enter_context(offline_ray())
        try:
            import ray
            import ray.data
        except ImportError as error:
            raise EdgecapError("--ray needs Ray Data: pip install 'edgecap[ray]'") from error
        try:
            ray.init(address, include_dashboard=False, log_to_driver=False, logging_level=logging.ERROR)
        except (ConnectionError, ValueError, ray.exceptions.RayError) as error:
            raise EdgecapError(
                f"cannot join Ray at {address} ({_last_line(error)}); check the address"
            ) from error
        stack.callback(ray.shutdown)
        logging.getLogger("ray.data").setLevel(logging.CRITICAL)  # its failures come back as exceptions
        yield


class RayCaptioner:
    """Stands in for `Captioner(**settings)` in `caption_folders`, on the Ray cluster that this process is in.

    The bundle is sent to the workers. Photos are not: every node must see them at the same path.
    """

    def __init__(self, **settings: Any) -> None:
        self._local = local = Captioner(**settings)
        self.fingerprint: str = local.fingerprint
        self.has_attention: bool = local.has_attention
        threads = settings.get("threads") or 1
        self._settings: dict[str, Any] = settings | {
            "backend": local.backend,
            "precision": local.precision,
            "threads": threads,
        }

    def caption(self, source: str | bytes, attention: bool = False) -> Caption:
        """One photo is not worth a trip to the cluster."""
        return self._local.caption(source, attention=attention)

    def caption_many(
        self, sources: Iterable[str | os.PathLike[str]], batch: int | None = None, errors: str = "raise"
    ) -> Iterator[Result]:
        import ray.data.exceptions

        paths, size = map(os.path.abspath, sources), max(CHUNK, batch or 0)
        # Pickled, because Arrow's strings cannot hold a name that is not UTF-8.
        chunks = [
            {"paths": pickle.dumps(chunk)} for chunk in iter(lambda: list(itertools.islice(paths, size)), [])
        ]
        if not chunks:
            return
        try:
            for row in self._dataset(chunks, batch).iter_rows():
                for result in pickle.loads(row["results"]):
                    if not isinstance(result, Caption) and errors == "raise":
                        raise result
                    yield result
        except (ray.exceptions.RayError, ray.data.exceptions.ExecutionTimeoutError) as error:
            raise EdgecapError(
                f"a Ray worker failed ({_last_line(error)}); mend that and run again"
            ) from error

    def _dataset(self, chunks: list[dict[str, bytes]], batch: int | None) -> Any:
        import ray
        import ray.data

        needs = {"CPU": self._settings["threads"], "GPU": int(self._settings["backend"] != "cpu")}
        nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
        room = sum(int(min(node.get(kind, 0) // n for kind, n in needs.items() if n)) for node in nodes)
        if not room:
            raise EdgecapError(
                f"no Ray node has {needs['CPU']} CPU(s) and {needs['GPU']} GPU(s) for a worker; "
                "add one, or change --threads or --backend"
            )
        bundle = self._local.bundle
        files = {name: bundle.read(name) for name in bundle.manifest.files}
        files[MANIFEST] = (bundle.path / MANIFEST).read_bytes()
        dataset = ray.data.from_items(chunks, override_num_blocks=len(chunks))
        dataset.context.execution_options.preserve_order = True
        dataset.context.max_consecutive_actor_init_deaths = _START_RETRIES
        dataset.context.enable_progress_bars = False
        dataset.context.print_on_execution_start = False
        return dataset.map(
            _Worker,
            # In a list, so that Ray passes the reference and a restarted worker can fetch it again.
            fn_constructor_args=([ray.put(files)], self._settings, self.fingerprint, batch),
            compute=ray.data.ActorPoolStrategy(
                min_size=1, initial_size=min(room, len(chunks)), max_size=len(chunks)
            ),
            num_cpus=needs["CPU"],
            num_gpus=needs["GPU"],
        )


class _Worker:
    def __init__(
        self, files: list[Any], settings: dict[str, Any], fingerprint: str, batch: int | None
    ) -> None:
        import ray

        contents = ray.get(files[0])
        folder = cache_folder("ray") / json.loads(contents[MANIFEST])["digest"]
        for name, content in contents.items():
            with replacing(folder / name) as temporary:
                temporary.write_bytes(content)
        settings = settings | {"model": str(folder)}
        self._captioner = Captioner(**settings)
        self._batch = batch
        if self._captioner.fingerprint != fingerprint:
            raise EdgecapError("this node would write other captions; install the same edgecap on every node")

    def __call__(self, row: dict[str, bytes]) -> dict[str, bytes]:
        results = self._captioner.caption_many(pickle.loads(row["paths"]), batch=self._batch, errors="return")
        return {"results": pickle.dumps(list(results))}


def _last_line(error: Exception) -> str:
    return (str(error).strip() or type(error).__name__).splitlines()[-1]
