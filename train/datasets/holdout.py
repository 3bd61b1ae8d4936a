"""Splits by photo. A photo's side follows from its pixels, not its name, its tags or its neighbours."""

import logging
from collections.abc import Sequence

from train.datasets.example import Example
from train.datasets.identity import DIGITS, identities

log = logging.getLogger("edgecap")

SHARE = 0.1
MOST_HELD_OUT = 1000


def hold_out(examples: Sequence[Example], parts: int) -> list[tuple[Example, ...]]:
    """Give what remains, then `parts` held-out parts of about a tenth each, all in the given order.

    The remainder, and then each part in turn, is empty only when there are too few different photos.
    """
    ranks = [int(identity, 16) / 16**DIGITS for identity in identities(examples)]
    free = set(ranks)
    most = min(MOST_HELD_OUT, max(1, len(free) // 5))
    part_of: dict[float, int] = {}
    for part in range(1, min(parts + 1, len(free))):
        # Each part owns a band of ranks. If the band is empty it takes the next rank up.
        queue = sorted(((rank - part * SHARE) % 1, rank) for rank in free)
        taken = [rank for offset, rank in queue[:most] if offset < SHARE] or [queue[0][1]]
        part_of.update(dict.fromkeys(taken, part))
        free.difference_update(taken)
    sides: list[list[Example]] = [[] for _ in range(parts + 1)]
    for example, rank in zip(examples, ranks, strict=True):
        sides[part_of.get(rank, 0)].append(example)
    return [tuple(side) for side in sides]


def without_leaks(
    split: str, examples: Sequence[Example], held_out: Sequence[Example]
) -> tuple[Example, ...]:
    """The examples of `split` whose photos are not among `held_out`. The others are counted in a warning."""
    if not examples or not held_out:
        return tuple(examples)
    held = set(identities(held_out))
    pairs = list(zip(examples, identities(examples), strict=True))
    if leaks := [example.path.name for example, identity in pairs if identity in held]:
        log.warning(
            f"Images taken out of {split} because a held-out split has the same photo: "
            f"{len(leaks)}, such as {leaks[0]!r}"
        )
    return tuple(example for example, identity in pairs if identity not in held)
