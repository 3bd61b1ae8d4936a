"""Keeping the photos that a model was trained on out of its scores."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from train.datasets import Example, identities

if TYPE_CHECKING:
    from train.checkpoint import Checkpoint


def unseen(
    examples: Sequence[Example], checkpoint: "Checkpoint", keep: bool = False
) -> tuple[tuple[Example, ...], str | None]:
    """The examples to score, and a warning if the checkpoint was trained on any.

    Those are left out, unless `keep` is set or nothing else is left. A checkpoint that does not record its
    photos leaves out none.
    """
    if "photos" not in checkpoint.training:
        return tuple(examples), None
    pairs = zip(examples, identities(examples), strict=True)
    fresh = tuple(example for example, identity in pairs if not checkpoint.has_seen(identity))
    if len(fresh) == len(examples):
        return fresh, None
    trained = f"{checkpoint.name} was trained on {len(examples) - len(fresh)} of the {len(examples)}"
    if keep or not fresh:
        return tuple(examples), f"{trained} scored images, so its scores are too high; score held-out images"
    return fresh, f"{trained} images of this split; they are left out, and the other {len(fresh)} are scored"
