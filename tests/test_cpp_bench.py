import json
import platform
import shutil
import zlib

import numpy as np
import pytest
from PIL import ExifTags, Image

from runtime import Captioner
from runtime.backends.nvidia import why_no_gpu
from runtime.images import prepare
from runtime.manifest import manifest_digest
from tests.cpp_program import ROOT, cpp_bench  # noqa: F401
from tests.pictures import SIZE
from train.models import DESIGNS

# ruff: noqa: F811
EXAMPLES = sorted((ROOT / "examples").glob("*.jpg"))


def assert_as_python(cpp_bench, bundle, photos, precision="auto", beam=3):
    report = cpp_bench(bundle, *photos, f"--precision={precision}", f"--beam={beam}").report
    captioner = Captioner(bundle, "cpu", precision, beam, threads=1)
    captions = [captioner.caption(photo) for photo in photos]
    assert report["precision"] == captioner.precision
    assert [one["caption"] for one in report["captions"]] == [caption.text for caption in captions]
    assert [one["score"] for one in report["captions"]] == pytest.approx(
        [c.score for c in captions], abs=1e-4
    )
    return captions


@pytest.fixture
def photos(shapes):
    return [*EXAMPLES, *sorted(shapes.glob("00[0-7].png"))]


@pytest.mark.parametrize("design", DESIGNS)
def test_every_models_captions_are_pythons(cpp_bench, bundle_of, photos, design):
    assert len({caption.text for caption in assert_as_python(cpp_bench, bundle_of(design), photos)}) >= 4


@pytest.mark.parametrize(("precision", "beam"), [("fp32", 1), ("fp16", 3), ("int8", 20)])
def test_so_are_those_of_each_precision_and_beam(cpp_bench, bundle, photos, precision, beam):
    assert_as_python(cpp_bench, bundle, photos, precision, beam)


@pytest.mark.parametrize("search", [{"length_penalty": 8.0}, {"max_steps": 3}])
def test_length_penalties_cut_off_captions_and_clitics_are_as_in_python(
    cpp_bench, bundle, photos, tmp_path, search
):
    changed = shutil.copytree(bundle, tmp_path / "bundle")
    manifest = json.loads((changed / "manifest.json").read_text())
    manifest["search"] |= search
    manifest["vocabulary"] = [{"ball": "'s", "red": "rouge-é"}.get(w, w) for w in manifest["vocabulary"]]
    (changed / "manifest.json").write_text(json.dumps(manifest | {"digest": manifest_digest(manifest)}))
    assert any("rouge-é's" in caption.text for caption in assert_as_python(cpp_bench, changed, photos))


@pytest.mark.skipif(
    platform.machine() != "x86_64", reason="OpenCV's resize rounds otherwise on other processors"
)
def test_its_pixels_are_pythons(cpp_bench, bundle, tmp_path):
    random, files = np.random.default_rng(0), list(EXAMPLES)

    def save(suffix, size, mode="RGB", **settings):
        noise = random.integers(256, size=(*size[::-1], 4), dtype=np.uint8)
        deep = Image.fromarray(noise.view(np.uint16)[..., 0].copy())
        files.append(tmp_path / f"{len(files)}-{mode.replace(';', '')}-{size[0]}.{suffix}")
        (deep if mode == "I;16" else Image.fromarray(noise).convert(mode)).save(files[-1], **settings)

    for size in [
        (SIZE, SIZE),
        (1, 1),
        (31, 200),
        (131, 129),
        (500, 375),
        (701, 523),
        (1333, 70),
        (333, 500),
        (523, 1001),
        (140, 257),
        (100, 120),
        (1403, 1001),
    ]:
        save("jpg", size)
        save("png", size)
    for mode in ("1", "L", "LA", "P", "RGBA", "I;16"):
        save("png", (90, 70), mode)
    save("jpg", (301, 203), "L", progressive=True)
    for turn in range(1, 9):
        exif = Image.Exif()
        exif[ExifTags.Base.Orientation] = turn
        save("jpg" if turn > 2 else "png", (150, 90), exif=exif)
    ours = {one["path"]: one.get("pixels_crc32") for one in cpp_bench(bundle, *files).report["captions"]}
    assert ours == {str(file): zlib.crc32(prepare(file, SIZE).tobytes()) for file in files}


def test_bad_files_are_listed_and_the_good_one_is_captioned_and_timed(cpp_bench, bundle, shapes, tmp_path):
    png, jpeg = (shapes / "000.png").read_bytes(), EXAMPLES[0].read_bytes()
    for name, content in {"a.jpg": jpeg[: len(jpeg) // 2], "b.png": png[:99], "c.jpg": b""}.items():
        (tmp_path / name).write_bytes(content)
    bad = [*sorted(tmp_path.iterdir()), tmp_path / "absent.jpg"]
    done = cpp_bench(bundle, *bad, shapes / "000.png", "--runs=3", "--batch=3", "--threads=2")
    assert [line.split(": ")[0] for line in done.stderr.splitlines()] == list(map(str, bad))
    assert (done.returncode, done.report["captions"][-1]["caption"]) == (1, "a red ball in the dark")
    assert min(done.report["latency_ms"], done.report["images_per_s"]) > 0


def test_a_bundle_with_a_missing_file_is_refused_by_name(cpp_bench, bundle, tmp_path):
    (shutil.copytree(bundle, tmp_path / "bundle") / "fp32" / "step.onnx").unlink()
    done = cpp_bench(tmp_path / "bundle", EXAMPLES[0])
    assert (done.returncode, done.report) == (1, None)
    assert "step.onnx is missing" in done.stderr


@pytest.mark.parametrize("option", ["--beam=0", "--beam=3x", "--backend=tensorrt", "--unknown"])
def test_wrong_usage_exits_with_2(cpp_bench, bundle, option):
    done = cpp_bench(bundle, EXAMPLES[0], option)
    assert (done.returncode, len(done.stderr.splitlines())) == (2, 1)


@pytest.mark.skipif(not why_no_gpu(), reason="this machine has a GPU")
def test_cuda_without_a_gpu_is_an_error_and_not_a_run_on_the_cpu(cpp_bench, bundle):
    done = cpp_bench(bundle, EXAMPLES[0], "--backend=cuda")
    assert (done.returncode, done.report) == (1, None)
    assert "CUDA cannot be used" in done.stderr
