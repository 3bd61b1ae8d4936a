"""What is compared, and what each must offer."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

import numpy as np

from runtime.result import Caption

TORCH_PEERS = ("torch-compile", "torch-cuda-graph")
PLAIN_PEERS = ("onnx-plain", "openvino", "openvino-int8")  # they run an ordinary export
VLM_PEERS = ("smolvlm", "smolvlm-int8")
PEERS = (*TORCH_PEERS, *PLAIN_PEERS, *VLM_PEERS)


@dataclass(frozen=True)
class Entry:
    name: str  # "pytorch", a backend or a peer
    precision: str
    device: str = "cpu"
    default: bool = False  # what a user gets without options
    ours: bool = False


@dataclass(frozen=True)
class Setting:
    """The model and the search that a contender runs."""

    checkpoint: Path
    bundle: Path
    beam: int
    threads: int
    graphs: Path | None = None  # the folder of an ordinary export, for the peers that need one


class Contender(Protocol):
    """An image is a file, or an RGB array of any size."""

    def caption(self, image: Path | np.ndarray) -> Caption: ...

    def caption_many(self, images: Iterable[Path | np.ndarray], batch: int) -> Iterator[Caption]: ...
