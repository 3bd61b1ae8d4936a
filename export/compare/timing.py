"""Timing contenders in turns, so that a change in the machine's speed falls on all alike."""

import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from tqdm import tqdm

from export.compare.table import Row
from export.compare.worker import Worker

HELD = 256  # images kept in memory for timing
FEWEST_SINGLES = 4  # images that a contender captions one at a time in each turn


@dataclass(frozen=True)
class Timing:
    rounds: int
    seconds: float  # of each measurement in a turn
    threads: int
    folders: Mapping[str, Sequence[Path]]

    def best_batch(self, worker: Worker, batches: Sequence[int]) -> tuple[float, int]:
        """Its images a second at the best of these batch sizes, and that size."""
        rates: list[tuple[float, int]] = []
        for batch in batches:
            worker.ask("rate", self._count(0, batch), batch)  # loads or compiles for this shape
            rough = worker.ask("rate", self._count(0, batch), batch)
            # Once a batch takes over a quarter of a second, its overhead is spread thin.
            if rough < 4 * batch:
                return max([*rates, (rough, batch)])
            rates.append((worker.ask("rate", self._count(rough, batch), batch), batch))
        return max(rates)

    def take_turns(self, running: Sequence[tuple[Row, Worker]]) -> None:
        """Fill in the rows' times. All see the same images singly."""
        slowest = min(row.images_per_s for row, _ in running)
        each = max(FEWEST_SINGLES, min(int(slowest * self.seconds / 2), HELD // self.rounds))
        samples = [defaultdict[tuple[str, str], list[float]](list) for _ in running]
        for turn in tqdm(range(self.rounds), "Timing", disable=None, leave=False):
            for (row, worker), found in zip(running, samples, strict=True):
                time.sleep(0.05)  # for the last one's threads to stop spinning
                self._turn(row, worker, range(turn * each, (turn + 1) * each), found)
        for (row, _), found in zip(running, samples, strict=True):
            median = {key: float(np.median(values)) for key, values in found.items()}
            row.latency_ms, row.frame_ms = 1000 * median["one", "pixels"], 1000 * median["one", "frame"]
            row.latency_p99_ms = 1000 * float(np.percentile(found["one", "pixels"], 99))
            row.images_per_s = median["many", "pixels"]
            row.file_ms = {name: 1000 * median["file", name] for name in self.folders}
            row.files_per_s = {name: median["files", name] for name in self.folders}

    def _turn(
        self, row: Row, worker: Worker, singles: range, found: dict[tuple[str, str], list[float]]
    ) -> None:
        for source in ("pixels", "frame"):
            found["one", source] += worker.ask("latencies", singles, source)
        found["many", "pixels"].append(
            worker.ask("rate", self._count(row.images_per_s, row.batch), row.batch)
        )
        for name, files in self.folders.items():
            found["file", name] += worker.ask("latencies", singles[: 2 * FEWEST_SINGLES], files)
            rough = (found["files", name] or [self.threads / float(np.median(found["file", name]))])[-1]
            found["files", name].append(worker.ask("rate", self._count(rough, row.batch), row.batch, files))

    def _count(self, rate: float, batch: int) -> int:
        """Images for one measurement: the same number of whole batches for each core."""
        unit = batch * self.threads
        return unit * max(1, round(rate * self.seconds / unit))
