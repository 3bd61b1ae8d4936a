"""Checkpoints: one safetensors file, with the configuration, the vocabulary and the training record inside."""

import json
import logging
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from runtime.errors import EdgecapError
from runtime.files import replacing
from runtime.locate import DEFAULT_MODEL, checkpoint_name, find_checkpoint
from runtime.vocabulary import Vocabulary
from train.models import DESIGNS
from train.models.encoders import EncoderConfig
from train.models.model import Model, ModelConfig
from train.models.rehearsal_set import RehearsalSet

log = logging.getLogger("edgecap")
FORMAT = 2
SCALE = ":scale"  # after the name of a matrix that is stored in int8
PHOTO_DIGITS = (
    10  # of each identity; among a million photos, one in a million others is taken for one of them
)


@dataclass(frozen=True)
class Checkpoint:
    path: Path
    model: Model
    training: dict[str, Any]  # options, data, history, and the final validation scores

    @property
    def name(self) -> str:
        return checkpoint_name(self.path)

    @cached_property
    def photos(self) -> frozenset[str]:
        """The start of each identity of a photo that this model, its source or its teacher was trained on."""
        packed = self.training.get("photos", "")
        return frozenset(packed[at : at + PHOTO_DIGITS] for at in range(0, len(packed), PHOTO_DIGITS))

    @property
    def knows_its_photos(self) -> bool:
        """Not if it, its source or its teacher is of format 1."""
        return "photos" in self.training and self.training.get("all_photos", True)

    def has_seen(self, identity: str) -> bool:
        return identity[:PHOTO_DIGITS] in self.photos


def pack_photos(identities: Iterable[str], parents: Iterable[Checkpoint]) -> str:
    own = {identity[:PHOTO_DIGITS] for identity in identities}
    return "".join(sorted(own.union(*(parent.photos for parent in parents))))


def write_tensors(path: Path, tensors: dict[str, Tensor], record: dict[str, Any]) -> None:
    metadata = {"edgecap": json.dumps({"format": FORMAT, **record})}
    with replacing(path) as temporary:
        temporary.write_bytes(
            save({name: value.cpu().contiguous() for name, value in tensors.items()}, metadata)
        )


def read_tensors(path: Path) -> tuple[dict[str, Tensor], dict[str, Any]]:
    try:
        with safe_open(path, "pt") as file:
            record = json.loads((file.metadata() or {})["edgecap"])
            tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
    except (SafetensorError, KeyError, ValueError) as error:
        raise EdgecapError(
            f"{path} is damaged, or is not an edgecap checkpoint; restore it or train again"
        ) from error
    if record["format"] > FORMAT:
        raise EdgecapError(
            f"{path} has format {record['format']}, newer than this edgecap reads; upgrade edgecap"
        )
    return tensors, record


def trained_weights(model: Model) -> dict[str, Tensor]:
    """Everything but a frozen encoder."""
    tuned = model.config.encoder.tuned
    return {
        name: value for name, value in model.state_dict().items() if tuned or not name.startswith("encoder.")
    }


def save_checkpoint(
    path: Path, model: Model, training: dict[str, Any], half: bool = False, eight_bit: bool = False
) -> None:
    """With `half`, matrices are stored in fp16. Vectors never are: batch-norm variances can underflow.

    With `eight_bit`, the decoders' matrices are stored in int8, with a scale for each row.
    """
    weights = {
        name: value.half() if half and value.dim() > 1 and not name.startswith("confidence.") else value
        for name, value in trained_weights(model).items()
    }
    for name, value in trained_weights(model).items() if eight_bit else ():
        if name.startswith("decoders.") and value.dim() == 2:
            weights[name + SCALE] = scale = value.abs().amax(1, keepdim=True).clamp(min=1e-12) / 127
            weights[name] = (value / scale).round().char()
    if model.rehearsal:
        weights |= {
            "rehearsal.codes": model.rehearsal.codes,
            "rehearsal.centroids": model.rehearsal.centroids,
        }
    write_tensors(path, weights, {**describe(model), "training": training})


def describe(model: Model) -> dict[str, Any]:
    words, dangling = model.vocabulary.words, sorted(model.vocabulary.dangling)
    return {"config": asdict(model.config), "vocabulary": words, "dangling": dangling}


def rebuild(weights: dict[str, Tensor], record: dict[str, Any], path: Path) -> Model:
    config = record["config"]
    if config["design"] not in DESIGNS:
        raise EdgecapError(
            f"{path} holds a {config['design']} model, which this edgecap lacks; upgrade edgecap"
        )
    stored = config["encoder"]
    encoder = EncoderConfig(**{**stored, "mean": tuple(stored["mean"]), "std": tuple(stored["std"])})
    vocabulary = Vocabulary(tuple(record["vocabulary"]), frozenset(record.get("dangling", ())))
    model = Model(ModelConfig(**{**config, "encoder": encoder}), vocabulary)
    if "rehearsal.codes" in weights:
        model.rehearsal = RehearsalSet(weights.pop("rehearsal.codes"), weights.pop("rehearsal.centroids"))
    for name in [name.removesuffix(SCALE) for name in weights if name.endswith(SCALE)]:
        weights[name] = weights[name] * weights.pop(name + SCALE)
    wanted = trained_weights(model)
    if wanted.keys() != weights.keys() or any(
        value.shape != weights[name].shape for name, value in wanted.items()
    ):
        raise EdgecapError(f"the weights in {path} do not fit its configuration; restore it or train again")
    for name, value in wanted.items():
        value.copy_(weights[name])
    return model


def locate_checkpoint(name: str | Path | None) -> Path:
    name = name or DEFAULT_MODEL
    if (path := find_checkpoint(name)) is None:
        design = name if name in DESIGNS else f"NAME --out {name if '/' in str(name) else f'runs/{name}'}"
        raise EdgecapError(
            f"no checkpoint for {name}; train one with: edgecap train --model {design} --data PATH"
        )
    return path


def load_checkpoint(name: str | Path | None = None) -> Checkpoint:
    """Open a checkpoint by file, folder or name. The model is on the CPU, in fp32 and evaluation mode."""
    path = locate_checkpoint(name)
    log.info("Checkpoint: %s", path)
    weights, record = read_tensors(path)
    return Checkpoint(path, rebuild(weights, record, path), record["training"])
