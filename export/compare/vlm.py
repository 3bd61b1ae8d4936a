"""SmolVLM-500M, the smallest good vision-language model, as a peer."""

from collections.abc import Sequence
from pathlib import Path

import torch

from train import hardware
from train.labelling import hub
from train.labelling.teacher import DEFAULT_MODEL, Teacher


class SmolVlm:
    """`smolvlm` is transformers' own `generate`, on one tile of 512 pixels. `smolvlm-int8` is `edgecap label`'s."""

    def __init__(self, name: str, threads: int, model: str = DEFAULT_MODEL) -> None:
        torch.set_num_threads(threads)
        if name == "smolvlm":
            network, processor = hub.load_model(model)
            self.teacher: Teacher = hub.Generating(
                model, network.to(hardware.device()), processor, hub.PROMPT
            )
        else:
            self.teacher = hub.load_teacher(model)

    def captions(self, paths: Sequence[Path]) -> list[str]:
        """An answer that was cut off counts as empty."""
        size = self.teacher.batch_size
        answers = (
            one for at in range(0, len(paths), size) for one in self.teacher.captions(paths[at : at + size])
        )
        return [next(iter(answer), "") for answer in answers]
