"""Reading a stage's batches from disk, ahead of the updates that need them."""

from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch.utils.data import DataLoader

from runtime.errors import ImageError
from train import hardware
from train.inputs.batches import Batch, Rows, TokenisedCaptions
from train.inputs.contents import content_key
from train.inputs.features import Features
from train.inputs.imagined import Imagined
from train.inputs.views import is_mirrored, view_of


@dataclass(frozen=True)
class Reader:
    """Makes batches, of cached features if it has them and else of pixels."""

    corpus: TokenisedCaptions
    reversed: Sequence[bool]  # by decoder; empty if the objective needs no targets
    paths: Sequence[Path]
    size: int
    cached: Mapping[int, Features | Imagined] | None  # by view
    teacher: Features | Imagined | None

    def read(self, rows: Rows, views: np.ndarray) -> Batch:
        captions, unreadable = rows.captions, np.zeros(len(views), bool)
        if self.cached is None:
            inputs = torch.zeros(len(views), self.size, self.size, 3, dtype=torch.uint8)

            def fill(row: int) -> None:
                path = self.paths[rows.images[row]]
                try:
                    inputs[row].numpy()[:] = view_of(path, self.size, int(views[row]), content_key(path))
                except ImageError:
                    unreadable[row] = True

            with ThreadPoolExecutor(torch.get_num_threads()) as pool:  # one, in a worker process
                list(pool.map(fill, range(len(views))))
        else:
            parts = [
                self.cached[view].stored(rows.images[views == view]) for view in np.unique(views).tolist()
            ]
            inputs = (
                parts[0]
                if len(parts) == 1
                else torch.cat(parts)[np.argsort(np.argsort(views, kind="stable"))]
            )
        targets = tuple(self.corpus.targets(captions, reverse) for reverse in self.reversed)
        for found in targets if unreadable.any() else ():
            found.weights[unreadable[found.used.numpy() // found.inputs.shape[2] % len(views)]] = 0
        return Batch(
            torch.from_numpy(rows.images),
            inputs,
            targets,
            None if self.teacher is None else self.teacher.stored(rows.images),
            torch.tensor([is_mirrored(view) for view in views.tolist()]),
            int(unreadable.sum()),
        )


@dataclass(frozen=True)
class _Epoch(torch.utils.data.Dataset):
    reader: Reader
    batches: Sequence[Rows]
    views: np.ndarray  # by image

    def __len__(self) -> int:
        return len(self.batches)

    def __getitem__(self, index: int) -> Batch:
        return self.reader.read(self.batches[index], self.views[self.batches[index].images])


def load(reader: Reader, batches: Sequence[Rows], views: np.ndarray) -> Iterator[Batch]:
    """The batches in order, on the device. `views` has each image's."""
    device = hardware.device()
    loader = DataLoader(
        _Epoch(reader, batches, views),
        batch_size=None,
        num_workers=hardware.loader_workers() if len(batches) > 50 else 0,
        pin_memory=device.type == "cuda",
        generator=torch.Generator(),
    )
    return (batch.to(device) for batch in loader)
