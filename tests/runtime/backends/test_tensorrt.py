"""Real TensorRT-RTX builds, which need no GPU, and the cache that keeps them."""

import os
import re
import subprocess
import sys
from dataclasses import replace

import pytest
from click.testing import CliRunner

from export.rewrites import rewrite, with_tables
from export.tensorrt import main
from export.tracing import trace_step
from runtime import Captioner
from runtime.backends import tensorrt_builder
from runtime.backends.cuda_device import Gpu
from runtime.backends.tensorrt_builder import Target, library
from runtime.backends.tensorrt_cache import EngineCache
from runtime.bundle import Bundle
from tests.gpu.behaviour import IMAGES, assert_same, on_the_cpu
from train.checkpoint import load_checkpoint
from train.models import DESIGNS
from train.models.search import SearchStep

MAGIC = b"trt"  # in the head of every engine
TARGET = Target(Gpu("Simulated GPU", (8, 9)), beam=3)


def step_engine(bundle, precision="fp16", target=TARGET):
    return EngineCache(Bundle.open(bundle), precision, target).engine("step", bytes)


def tables_computed(plan):
    """The matrix products that read constants alone. A plan lists its tensors and operations as text."""
    constants = set(re.findall(rb'^  tensor=\{ .*const_payload_size.* name="?([^" ]+)', plan, re.M))
    products = re.findall(
        rb"^  (?:runtime_fusion|fully_connected)=\{ .*? input(?:_args)?=\{(.*?)\}", plan, re.M
    )
    assert constants and products, "this TensorRT-RTX writes its plans in another way"
    return [read for read in products if constants.issuperset(re.findall(rb'"(.*?)"', read))]


def test_a_table_left_as_a_product_shows_in_the_plan(rtx, run_of):
    model = load_checkpoint(run_of("adaptive")).model
    graph, _ = trace_step(model, SearchStep(model.decoders[0], model.vocabulary))
    rewrite(graph)
    plan, _ = tensorrt_builder.build(with_tables(graph).model().SerializeToString(), TARGET)
    assert tables_computed(plan)


@pytest.mark.parametrize("design", DESIGNS)
@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_every_graph_of_every_model_builds_and_no_step_multiplies_out_a_table(
    rtx, bundle_of, design, precision
):
    bundle = Bundle.open(bundle_of(design))
    cache = EngineCache(bundle, precision, replace(TARGET, gpu=replace(TARGET.gpu, integrated=True)))
    plans = {graph: cache.engine(graph, bytes) for graph in bundle.graphs}
    assert {plan[1:4] for plan in plans.values()} == {MAGIC}
    assert not any(tables_computed(plans[decoder.graph]) for decoder in bundle.decoders)
    assert sorted(rtx.folder.iterdir()) == sorted(map(cache.path, bundle.graphs))


def test_an_engine_is_built_once_and_that_is_said(rtx, bundle, caplog):
    assert step_engine(bundle) == step_engine(bundle)
    assert rtx.builds == caplog.text.count("Building the step engine") == 1


def test_new_weights_at_the_same_path_are_built_anew(rtx, bundle_of, tmp_path):
    link, engines = tmp_path / "model", set()
    for design in ("adaptive", "showtell"):
        link.unlink(missing_ok=True)
        link.symlink_to(bundle_of(design))
        engines.add(step_engine(link))
    assert len(engines) == rtx.builds == 2


def test_another_precision_beam_gpu_or_version_has_another_file(rtx, bundle, monkeypatch):
    def path(precision="fp16", beam=3, **gpu):
        return EngineCache(Bundle.open(bundle), precision, Target(replace(TARGET.gpu, **gpu), beam)).path(
            "step"
        )

    paths = {path(), path("fp32"), path(beam=5), path(name="Other"), path(capability=(8, 6))}
    monkeypatch.setattr(library(), "version", "TensorRT 10.3.0")
    assert len(paths | {path()}) == 6


@pytest.mark.parametrize(
    "damage",
    [lambda whole: b"", lambda whole: whole[: len(whole) // 2], lambda whole: whole[:-9] + b"123456789"],
)
def test_a_damaged_engine_never_reaches_tensorrt_and_is_rebuilt(rtx, bundle, caplog, damage):
    engine = step_engine(bundle)
    (file,) = rtx.folder.iterdir()
    file.write_bytes(damage(file.read_bytes()))
    assert step_engine(bundle) == step_engine(bundle) == engine
    assert (rtx.builds, caplog.text.count(f"{file} is damaged")) == (2, 1)


def test_an_engine_that_tensorrt_refuses_is_rebuilt(rtx, bundle, caplog):
    step_engine(bundle)
    answers = iter([None, "loaded"])
    assert (
        EngineCache(Bundle.open(bundle), "fp16", TARGET).engine("step", lambda plan: next(answers))
        == "loaded"
    )
    assert (rtx.builds, caplog.text.count("refuses")) == (2, 1)


def test_a_cache_that_cannot_be_written_is_worked_around_but_fails_the_export(gpu, rtx, bundle, caplog):
    rtx.folder.parent.touch()  # unlike permissions, this stops root too
    assert_same([Captioner(bundle, "tensorrt", "fp32").caption(IMAGES[0])], on_the_cpu(bundle)[:1])
    assert "set EDGECAP_CACHE" in caplog.text
    result = CliRunner().invoke(main, ["--model", str(bundle)])
    assert (result.exit_code, result.stdout) == (1, "")
    assert "could not be written" in result.stderr


RACER = """
import sys
from pathlib import Path
from runtime.backends import tensorrt_builder, tensorrt_cache
from runtime.backends.cuda_device import Gpu
from runtime.bundle import Bundle

def build(*arguments):
    built = tensorrt_builder.build(*arguments)
    print("built", flush=True)
    input()
    return built

tensorrt_builder.MODULES, tensorrt_cache.build = ("tensorrt_rtx_bindings",), build
target = tensorrt_builder.Target(Gpu("Simulated GPU", (8, 9)), 3)
tensorrt_cache.EngineCache(Bundle.open(Path(sys.argv[1])), "fp16", target).engine("step", bytes)
"""


def test_two_processes_building_at_once_leave_one_whole_engine(rtx, bundle):
    command, pipe = [sys.executable, "-c", RACER, bundle], subprocess.PIPE
    with (
        subprocess.Popen(command, stdin=pipe, stdout=pipe) as one,
        subprocess.Popen(command, stdin=pipe, stdout=pipe) as other,
    ):
        assert [racer.stdout.readline().strip() for racer in (one, other)] == [b"built"] * 2
        for racer in (one, other):
            os.write(racer.stdin.fileno(), b"\n")
    assert (one.returncode, other.returncode, len(list(rtx.folder.iterdir()))) == (0, 0, 1)
    assert (step_engine(bundle)[1:4], rtx.builds) == (MAGIC, 0)


@pytest.mark.filterwarnings("ignore:.*Timing cache operations are no-ops")
def test_the_full_tensorrts_calls_keep_and_reuse_a_timing_cache(gpu, rtx, bundle, monkeypatch):
    """TensorRT-RTX has these calls too, so it can stand in for the library that needs a GPU to build."""
    offered = []

    def build(graph, target, timings):
        offered.append(timings)
        plan, measured = tensorrt_builder.build(graph, target, timings)
        rtx.sources[plan] = graph, target
        return plan, measured

    monkeypatch.setattr(library(), "rtx", False)
    monkeypatch.setattr("runtime.backends.tensorrt_cache.build", build)
    assert_same([Captioner(bundle, "tensorrt", "fp32").caption(IMAGES[0])], on_the_cpu(bundle)[:1])
    assert [bool(timings) for timings in offered] == [False, True]
    assert len(list(rtx.folder.glob("*.timings"))) == 1


def test_export_builds_what_captioning_then_uses(gpu, rtx, bundle):
    result = CliRunner().invoke(main, ["--model", str(bundle)])
    listed = [line.rsplit("  ", 1)[0] for line in result.stdout.splitlines()]
    assert (result.exit_code, listed) == (0, sorted(map(str, rtx.folder.iterdir())))
    assert (Captioner(bundle).backend, rtx.builds) == ("tensorrt", 2)


def test_the_way_to_a_tensorrt_caption_never_imports_onnx_runtime(rtx, bundle):
    """On a Jetson Orin, PyPI's build can abort the process as it is imported, or at exit."""
    script = """
import sys
from runtime.backends import nvidia
nvidia.why_no_gpu = lambda: None
import export.tensorrt, runtime.__main__, runtime.camera.command, runtime.caption, runtime.check
from runtime import Captioner
from runtime.backends import gpu, tensorrt

gpu.Device = lambda: type("Device", (), {"gpu": sys.modules["runtime.backends.cuda_device"].Gpu("Orin", (8, 7))})
tensorrt.TensorRtBackend.load = tensorrt.TensorRtBackend.prove = lambda self: None
print(Captioner(sys.argv[1]).backend, "onnxruntime" in sys.modules)
"""
    assert subprocess.check_output([sys.executable, "-c", script, bundle], text=True) == "tensorrt False\n"


def test_export_imports_neither_torch_nor_onnx():
    script = "import sys, export.tensorrt; print(sorted({'torch', 'onnx', 'train'} & set(sys.modules)))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "[]"
