import subprocess
import sys
from types import ModuleType, SimpleNamespace

import pytest

from runtime import BackendError, Captioner
from runtime.backends import nvidia, tensorrt_builder, tensorrt_cache
from runtime.backends.onnx_runtime import ort
from runtime.bundle import Bundle
from runtime.check import check
from tests.gpu.behaviour import IMAGES, assert_same, on_the_cpu
from tests.runtime.backends.simulated_engines import Context, RealSession

without_a_gpu = pytest.mark.skipif(not nvidia.why_no_gpu(), reason="this machine has a GPU")


def warnings(caplog):
    return [record.getMessage() for record in caplog.records if record.levelname == "WARNING"]


def shift_scores(outputs):
    if "next_score" in outputs:
        outputs["next_score"] -= 1


@without_a_gpu
def test_a_machine_with_no_gpu_imports_and_hears_nothing_of_one(bundle):
    script = "import sys, runtime; print(runtime.Captioner(sys.argv[1]).backend, *sys.modules)"
    done = subprocess.run([sys.executable, "-c", script, bundle], capture_output=True, text=True, check=True)
    chosen, *modules = done.stdout.split()
    assert (chosen, done.stderr) == ("cpu", "")
    assert [name for name in modules if "cuda" in name or "tensorrt" in name] == []


@pytest.mark.parametrize("name", ["cuda", "tensorrt"])
@pytest.mark.parametrize(("status", "told"), [(34, "no NVIDIA driver"), (100, "sees no GPU")])
def test_asking_for_a_gpu_that_is_not_there_names_what_is_missing(bundle, monkeypatch, name, status, told):
    monkeypatch.setattr(nvidia.ctypes, "CDLL", lambda path: SimpleNamespace(cuInit=lambda flags: status))
    with pytest.raises(BackendError, match=told):
        Captioner(bundle, name)


def test_auto_takes_tensorrt_in_fp16_and_says_so(gpu, bundle, caplog):
    assert Captioner(bundle).backend == "tensorrt"
    assert "Backend: tensorrt, fp16" in caplog.text
    assert warnings(caplog) == []


def test_int8_goes_straight_to_the_cpu(gpu, bundle):
    assert (Captioner(bundle, precision="int8").backend, gpu.calls) == ("cpu", {})


def uninstall_tensorrt(patch, gpu):
    patch.setattr(tensorrt_builder, "MODULES", ("absent_tensorrt",))


def install_tensorrt_8(patch, gpu):
    uninstall_tensorrt(patch, gpu)
    old = ModuleType("tensorrt")
    old.__version__ = "8.6.2"
    patch.setitem(sys.modules, "absent_tensorrt", old)


def cut_the_graph(patch, gpu):
    patch.setattr(tensorrt_cache, "build", lambda graph, *rest: tensorrt_builder.build(graph[:99], *rest))


def raise_on_selecting_a_profile(patch, gpu):
    def select(*_):
        raise RuntimeError("Error in set optimization profile async.")

    patch.setattr(Context, "set_optimization_profile_async", select)


def ask_for_an_impossible_profile(patch, gpu):
    patch.setattr(tensorrt_builder.Target, "profiles", ((-1, 1, 1),))  # the real bindings raise on this
    patch.setattr(tensorrt_cache, "build", tensorrt_builder.build)


@pytest.mark.parametrize(
    ("spoil", "told"),
    [
        (raise_on_selecting_a_profile, r"could not set up the engine \(Error in set optimization"),
        (ask_for_an_impossible_profile, r"could not build an engine \(.*use --backend cuda"),
        (uninstall_tensorrt, r'TensorRT is not installed; .*pip install "\.\[tensorrt\]"'),
        (install_tensorrt_8, "TensorRT 8.6.2 is older than 10.3"),
        (cut_the_graph, r"could not read the graph \(.*Failed to parse.*use --backend cuda"),
        (lambda patch, gpu: patch.setattr(gpu, "capability", (9, 0)), "does not support the Simulated GPU"),
        (
            lambda patch, gpu: patch.setattr(gpu.faults["tensorrt"], "error", "Code 1"),
            r"run the engine \(Code 1",
        ),
        (
            lambda patch, gpu: patch.setattr(gpu.faults["tensorrt"], "tamper", shift_scores),
            "fails the bundle's",
        ),
    ],
)
def test_when_tensorrt_fails_auto_says_why_and_takes_cuda(gpu, bundle, monkeypatch, caplog, spoil, told):
    spoil(monkeypatch, gpu)
    with pytest.raises(BackendError, match=told) as refused:
        Captioner(bundle, "tensorrt", "fp32")
    captioner = Captioner(bundle, "auto", "fp32")
    assert warnings(caplog) == [f"Not using tensorrt: {refused.value}"]
    assert captioner.backend == "cuda"
    assert_same([captioner.caption(IMAGES[0])], on_the_cpu(bundle)[:1])


def test_an_engine_that_is_wrong_only_in_batches_is_refused(backend, gpu, bundle):
    gpu.faults[backend].tamper = lambda out: len(out.get("next_score", ())) > 1 and shift_scores(out)
    with pytest.raises(BackendError, match="fails the bundle's probes"):
        Captioner(bundle, backend)


def uninstall_bindings(patch, gpu):
    patch.setitem(sys.modules, "cuda.bindings", None)


def uninstall_cublas(patch, gpu):
    """ONNX Runtime then makes a session for the CPU, with no exception."""
    patch.setattr(ort, "preload_dlls", lambda: print("Failed to load libcublas.so.13: no such file"))
    patch.setattr(
        ort, "InferenceSession", lambda *given, **more: RealSession(*given[:2], ["CPUExecutionProvider"])
    )


@pytest.mark.parametrize(
    ("spoil", "told"),
    [
        (uninstall_bindings, r'cuda-bindings is not installed; .*pip install "\.\[cuda\]"'),
        (uninstall_cublas, r'libcublas\.so\.13.*pip install "\.\[cuda\]"'),
        (lambda patch, gpu: patch.setattr(ort, "get_available_providers", list), "reinstall onnxruntime-gpu"),
        (
            lambda patch, gpu: gpu.refuse.update(cuInit="SYSTEM_DRIVER_MISMATCH"),
            "DRIVER_MISMATCH.*nvidia-smi",
        ),
        (lambda patch, gpu: gpu.refuse.update(cuDevicePrimaryCtxRetain="OUT_OF_MEMORY"), "no memory is left"),
        (lambda patch, gpu: patch.setattr(gpu, "room", 0), "no memory is left"),
        (lambda patch, gpu: patch.setattr(gpu.faults["cuda"], "tamper", shift_scores), "fails the bundle's"),
    ],
)
def test_when_cuda_fails_too_auto_says_why_and_takes_the_cpu(
    gpu, bundle, monkeypatch, caplog, capsys, spoil, told
):
    uninstall_tensorrt(monkeypatch, gpu)
    spoil(monkeypatch, gpu)
    assert Captioner(bundle).backend == "cpu"
    assert gpu.used == 0
    with pytest.raises(BackendError, match=told) as refused:
        Captioner(bundle, "cuda")
    assert warnings(caplog)[1:] == [f"Not using cuda: {refused.value}"]
    assert capsys.readouterr().out == ""


@pytest.mark.parametrize(
    ("capability", "error", "told"),
    [
        (
            (10, 0),
            "no kernel image is available for execution",
            r"capability 10\.0.*--backend tensorrt or cpu",
        ),
        ((6, 1), "CUBLAS failure 1: the library was not initialized", r"capability 6\.1.*--backend cpu$"),
    ],
)
def test_a_gpu_that_the_wheel_has_no_code_for_is_named(gpu, bundle, monkeypatch, capability, error, told):
    monkeypatch.setattr(ort, "cuda_version", "13.0", raising=False)
    gpu.capability, gpu.faults["cuda"].error = capability, error
    with pytest.raises(BackendError, match=f"no code for the Simulated GPU.*{told}") as refused:
        Captioner(bundle, "cuda")
    assert "pip install" not in str(refused.value)


@without_a_gpu
def test_the_real_onnx_runtimes_fall_back_to_the_cpu_is_refused(gpu, bundle, monkeypatch):
    monkeypatch.setattr(ort, "InferenceSession", RealSession)
    with pytest.raises(BackendError, match="ONNX Runtime"):
        Captioner(bundle, "cuda")


def test_check_calls_a_wrong_engine_failed_and_not_unavailable(backend, gpu, bundle):
    gpu.faults[backend].tamper = shift_scores
    assert [finding.status for finding in check(Bundle.open(bundle), backend, "fp32")] == ["failed"]
