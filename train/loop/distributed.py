"""Data-parallel training under `torchrun`. With one process, all of this does nothing."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta
from typing import TypeVar

import torch
from torch import Tensor
from torch import distributed as dist

from train import hardware

Item = TypeVar("Item")


def world() -> int:
    return dist.get_world_size() if dist.is_initialized() else 1


def rank() -> int:
    return dist.get_rank() if dist.is_initialized() else 0


@contextmanager
def process_group() -> Iterator[None]:
    if int(os.environ.get("WORLD_SIZE", 1)) == 1 or dist.is_initialized():
        yield
        return
    if torch.cuda.is_available():
        torch.cuda.set_device(hardware.device())
    dist.init_process_group(timeout=timedelta(days=1))  # the others wait while the first caches features
    try:
        yield
    finally:
        dist.destroy_process_group()


@contextmanager
def leader_first() -> Iterator[None]:
    """Let the first process fill a cache that the others then read."""
    if rank():
        dist.barrier()
    yield
    if world() > 1 and not rank():
        dist.barrier()


def share_of(items: Sequence[Item]) -> list[Item]:
    """This process's items. Every process gets as many, so a few are seen twice."""
    each = -(-len(items) // world())
    return [items[(index * world() + rank()) % len(items)] for index in range(each)]


def from_leader(value: Item) -> Item:
    box = [value]
    if world() > 1:
        dist.broadcast_object_list(box)
    return box[0]


def average(gradients: list[Tensor]) -> None:
    if world() > 1:
        flat = torch.cat([gradient.flatten() for gradient in gradients])
        dist.all_reduce(flat)
        for gradient, part in zip(
            gradients, flat.div_(world()).split([g.numel() for g in gradients]), strict=True
        ):
            gradient.copy_(part.view(gradient.shape))
