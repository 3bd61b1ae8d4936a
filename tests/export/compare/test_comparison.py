from typing import ClassVar

import numpy as np
import pytest
from PIL import Image

from export.compare import comparison, peer
from export.compare.comparison import Options, compare
from export.compare.contenders import Entry
from export.compare.table import table
from runtime.bundle import Bundle
from tests.pictures import picture
from train.checkpoint import load_checkpoint
from train.datasets import load_dataset


class FakeWorker:
    """The reference is always right, and SmolVLM only about its first image."""

    events: ClassVar[list] = []

    def __init__(self, entry, setting, size):
        self.name, self.notes = entry.name, ["Going on without CUDA graphs"] * (entry.name == "cuda")
        self.events.append(f"open {self.name}")

    def ask(self, job, *arguments):
        if job == "captions":
            truths = [picture(int(path.stem))[1] for path in arguments[0]]
            return truths[:1] + ["nothing"] * (len(truths) - 1) if self.name == "smolvlm" else truths
        return {"latencies": [0.01], "rate": 100.0}.get(job)

    def close(self):
        self.events.append(f"close {self.name}")


@pytest.fixture
def compared(run_of, bundle, shapes, monkeypatch):
    def run(*entries, **options):
        monkeypatch.setattr(FakeWorker, "events", [])
        monkeypatch.setattr(comparison, "Worker", FakeWorker)
        monkeypatch.setattr(comparison, "entries", lambda *_: entries)
        dataset, checkpoint = load_dataset(shapes), load_checkpoint(run_of("adaptive"))
        return compare(checkpoint, Bundle.open(bundle), dataset, dataset.train, Options(rounds=1, **options))[
            0
        ]

    return run


def test_gpu_contenders_never_share_its_memory_and_their_warnings_are_in_the_table(compared):
    rows = compared(Entry("pytorch", "fp32", "cuda"), Entry("cuda", "fp16", "cuda", ours=True))
    assert FakeWorker.events == ["open pytorch", "close pytorch", "open cuda", "close cuda"]
    assert [row.latency_ms for row in rows] == [10, 10]
    assert ["without CUDA graphs" in line for line in table(rows).splitlines()[2:]] == [False, True]


def test_smolvlm_is_scored_on_its_few_images_with_the_others_beside_it(compared):
    ours, theirs = compared(Entry("pytorch", "fp32"), Entry("smolvlm", "bf16"), vlm_images=4)
    assert (ours.sample_images, theirs.sample_images, theirs.cider) == (4, 4, None)
    assert theirs.sample_cider == pytest.approx(ours.sample_cider / 4, rel=0.4) and ours.sample_cider > 3
    assert "CIDEr, first 4" in table([ours, theirs])


@pytest.mark.parametrize("load", [peer.with_pillow, peer.with_opencv])
def test_each_loader_gives_the_picture_in_rgb(load, tmp_path):
    large, small = picture(0, 640)[0], picture(0, 64)[0].astype(int)
    Image.fromarray(large).save(tmp_path / "ball.jpg")
    for image in (large, tmp_path / "ball.jpg"):
        assert np.abs(load(image, 64) - small).mean() < 5
