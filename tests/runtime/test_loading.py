import logging
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from runtime import BundleError, Captioner, loading
from runtime.loading import load_bundle
from runtime.locate import SHIPPED_BUNDLES
from tests.pictures import picture

RELEASED = Path(__file__).parents[1] / "format1"


@pytest.fixture
def checkpoint(tmp_path, monkeypatch):
    """`runs/mine`, in a working folder with scripts named as our packages are."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("EDGECAP_CACHE", str(tmp_path / "cache"))
    for name in ("train", "export", "runtime"):
        Path(f"{name}.py").write_text("raise SystemExit('the wrong module')")
    Path("runs/mine").mkdir(parents=True)
    return shutil.copy(RELEASED / "model.safetensors", Path("runs/mine/model.safetensors"))


@pytest.fixture
def exports(monkeypatch):
    """Each export's options. The released bundle stands in for its result."""
    asked = []

    def export(checkpoint, folder, options):
        asked.append(options)
        shutil.copytree(RELEASED / "bundle", folder, dirs_exist_ok=True)

    monkeypatch.setattr(loading, "_export", export)
    return asked


def test_no_name_means_the_shipped_model_whatever_the_working_folder_holds(checkpoint):
    shutil.copytree(RELEASED / "bundle", "bundles/edge")
    assert load_bundle().path == SHIPPED_BUNDLES / "edge"
    assert load_bundle("edge").path == Path("bundles/edge")


def test_two_first_uses_at_once_share_one_export(checkpoint, caplog, monkeypatch):
    run, written = subprocess.run, set()

    def watched(command, **options):
        done = run(command, **options)
        written.add(Path(command[-1], "manifest.json").stat().st_mtime_ns)
        return done

    monkeypatch.setattr(subprocess, "run", watched)
    with caplog.at_level(logging.WARNING, "edgecap"), ThreadPoolExecutor(2) as pool:
        captioners = list(pool.map(lambda _: Captioner("mine", "cpu"), range(2)))
    assert "Exporting mine" in caplog.text and len(written) == 1
    pixels, truth = picture(1000)
    for captioner in captioners:
        assert list(captioner.bundle.precisions) == ["int8"] and captioner.caption(pixels).text == truth
    assert not Path("bundles").exists()


def test_it_is_exported_again_only_if_the_checkpoint_changes_or_the_export_is_harmed(checkpoint, exports):
    folder = load_bundle("mine", "cpu").path
    assert load_bundle("runs/mine", "cpu").path == folder and len(exports) == 1
    (folder / "probes.npz").unlink()
    load_bundle("mine", "cpu")
    checkpoint.write_bytes(checkpoint.read_bytes() + b" ")
    assert load_bundle("mine", "cpu").path == folder and len(exports) == 3


def test_a_trained_edge_is_taken_before_the_shipped_one(checkpoint, exports):
    Path("runs/mine").rename("runs/edge")
    assert load_bundle("edge").name == "format1"


@pytest.mark.parametrize(
    ("gpu", "backend", "precision", "options"),
    [
        (False, "auto", "auto", "--precision=int8 --fallback"),
        (True, "cpu", "auto", "--precision=int8 --fallback"),
        (True, "auto", "auto", "--precision=fp16 --precision=int8 --fallback"),
        (True, "cuda", "auto", "--precision=fp16 --fallback"),
        (False, "auto", "fp32", "--precision=fp32"),
    ],
)
def test_only_what_will_run_is_exported(checkpoint, exports, monkeypatch, gpu, backend, precision, options):
    monkeypatch.setattr(loading.nvidia, "why_no_gpu", lambda: None if gpu else "no GPU")
    load_bundle("mine", backend, precision)
    assert exports == [options.split()]


def test_a_missing_extra_is_named(checkpoint, monkeypatch):
    monkeypatch.setattr(loading, "EXPORT_NEEDS", ("json", "not_installed"))
    with pytest.raises(BundleError, match=r"mine must be exported.*\[train\]"):
        load_bundle("mine")


def test_a_cache_that_cannot_be_written_is_named(checkpoint):
    Path("cache").write_text("a file")
    with pytest.raises(BundleError, match=r"could not be exported: .*set EDGECAP_CACHE"):
        load_bundle("mine")
