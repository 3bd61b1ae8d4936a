"""Both GPU backends, on the simulated GPU."""

import numpy as np
import pytest

from runtime import BackendError, Captioner
from runtime.backends.cuda_device import Device
from runtime.backends.cuda_memory import CudaMemory
from runtime.backends.onnx_runtime import ort
from tests.gpu.behaviour import IMAGES, Behaviour, assert_same, on_the_cpu


class TestOnTheSimulatedGpu(Behaviour):
    @pytest.fixture(autouse=True)
    def jetson(self, gpu):
        gpu.integrated = True  # for its small batches


def test_copies_wait_their_turn_and_a_capture_does_not_run(gpu):
    memory = CudaMemory(Device(), sleep=False)
    buffer = memory.allocate((3,), "int64", copied=True, slots=2)
    buffer.host[:] = [[1, 2, 3], [4, 5, 6]]
    upload = memory.capture([lambda: memory.upload(buffer[1])])
    memory.download(buffer[0])
    assert buffer.host.tolist() == [[0, 0, 0], [4, 5, 6]]
    assert not gpu.view(buffer[1].address, (3,), np.int64).any()
    upload()
    memory.download()
    assert gpu.view(buffer[1].address, (3,), np.int64).tolist() == [4, 5, 6]


def test_a_warm_caption_only_replays_graphs_and_stops_early(backend, gpu, bundle):
    captioner = Captioner(bundle, backend, "fp32", beam=1)
    captioner.caption(IMAGES[0])
    launches = {}
    for image in IMAGES[:2]:
        gpu.calls.clear()
        gpu.faults[backend].runs = 0
        words = len(captioner.caption(image).words)
        launches[words] = gpu.calls["cuGraphLaunch"]
        assert (gpu.faults[backend].runs, gpu.calls["cuMemAlloc"], gpu.calls["cuMemcpyHtoDAsync"]) == (
            0,
            0,
            1,
        )
    assert launches == {3: 1 + 1, 6: 1 + 2}  # the encoder, then runs of four steps


def test_batches_in_flight_together_have_a_stream_each(backend, bundle):
    opened = Captioner(bundle, backend)._lanes.backend
    lanes = [opened.lane(2) for _ in range(opened.lanes)]
    assert len({int(lane.memory.stream) for lane in lanes}) == 2


def test_dropping_a_captioner_frees_all_that_it_had_on_the_gpu(backend, gpu, bundle):
    captioner = Captioner(bundle, backend)
    list(captioner.caption_many(IMAGES[:3], batch=2))
    assert all((gpu.blocks, gpu.pinned, gpu.graphs, gpu.events))
    del captioner
    assert not any((gpu.blocks, gpu.pinned, gpu.graphs, gpu.events))


def test_when_memory_runs_out_the_batch_shrinks(backend, gpu, bundle, caplog):
    captioner = Captioner(bundle, backend, "fp32")
    gpu.room = 8 * gpu.used
    assert_same(list(captioner.caption_many(IMAGES, batch=17)), on_the_cpu(bundle))
    assert "going on with batches of 8" in caplog.text


@pytest.mark.parametrize(
    ("message", "told"),
    [
        ("Failed to allocate memory for\n1 GB", "no memory is left on the GPU"),
        ("error\n700", r"\(error 700\)"),
    ],
)
def test_a_failure_midway_is_one_line_and_earlier_results_survive(backend, gpu, bundle, message, told):
    captioner = Captioner(bundle, backend, "fp32", threads=1)
    captions = captioner.caption_many(IMAGES[:9], batch=2)
    earlier = [next(captions) for _ in range(2)]
    gpu.faults[backend].error = message
    with pytest.raises(BackendError, match=told):
        list(captioner.caption_many(IMAGES[:8]))
    captions.close()
    assert_same(earlier, on_the_cpu(bundle)[:2])
    gpu.faults[backend].error = None
    assert_same([captioner.caption(IMAGES[0])], on_the_cpu(bundle)[:1])


@pytest.mark.parametrize(
    ("fault", "reason"),
    [
        ("waits", "a capture failed"),
        ("forgets", "a replay does not"),
        ("forgets_batches", "a replay does not"),
    ],
)
def test_an_engine_that_cannot_be_captured_is_launched_step_by_step(
    backend, gpu, bundle, caplog, fault, reason
):
    setattr(gpu.faults[backend], fault, True)
    assert_same(list(Captioner(bundle, backend, "fp32").caption_many(IMAGES[:3], 2)), on_the_cpu(bundle)[:3])
    assert caplog.text.count(f"without CUDA graphs, which is slower, because {reason}") == 1


def test_an_onnx_runtime_that_replays_wrongly_is_never_captured(gpu, bundle, monkeypatch, caplog):
    monkeypatch.setattr(ort, "__version__", "1.23.2")
    assert_same([Captioner(bundle, "cuda", "fp32").caption(IMAGES[0])], on_the_cpu(bundle)[:1])
    assert gpu.calls["cuStreamBeginCapture"] == 0
    assert "need ONNX Runtime 1.32" in caplog.text
