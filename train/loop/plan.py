"""From what a user asked for to the settings of one run."""

import json
import math
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from runtime.errors import EdgecapError
from runtime.files import sha256
from runtime.locate import find_checkpoint
from train.checkpoint import locate_checkpoint, read_tensors
from train.datasets import Dataset
from train.inputs.features import digest
from train.loop.recipe import Recipe
from train.models import DESIGNS

FEW_IMAGES = 1000  # below this, the tuned recipe adapts
MIN_UPDATES = 300
MOST_VIEWS = 50_000  # over all images; a large data set has variety enough, and each view is cached on disk


@dataclass(frozen=True)
class Training:
    """What to train. `changes` overrides fields of the recipe."""

    model: str | None = None  # a design; by default that of `init`
    recipe: str = "tuned"
    out: Path | None = None
    init: str | None = None
    encoder: str | None = None
    glove: Path | None = None
    changes: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Plan:
    design: str
    recipe: Recipe
    folder: Path
    init: Path | None
    encoder: str | None
    glove: Path | None
    options: dict[str, Any]  # everything that decides the result; a run resumes only if these match


def data_digest(dataset: Dataset) -> str:
    """What a checkpoint remembers of the train and val splits that `Dataset.for_training` gave it."""
    splits = (dataset.train, dataset.val)
    return digest([[(e.path.name, e.path.stat().st_size, e.captions) for e in split] for split in splits])


def make_plan(training: Training, dataset: Dataset) -> Plan:
    design = _design(training)
    folder = training.out or Path("runs") / design
    init, teacher = (_source(name, folder) for name in (training.init, training.changes.get("teacher")))
    known = len(read_tensors(init)[1]["vocabulary"]) if init else 0
    recipe = _recipe(design, training, len(dataset.train), known)
    options = {
        "model": design,
        "recipe": training.recipe,
        "encoder": training.encoder and Path(training.encoder).name,
        "data": data_digest(dataset),
        **asdict(recipe),
        **{
            key: file and sha256(file)[:12]
            for key, file in {"init": init, "teacher": teacher, "glove": training.glove}.items()
        },
    }
    recipe = replace(recipe, teacher=str(teacher) if teacher else None)
    return Plan(
        design, recipe, folder, init, training.encoder, training.glove, json.loads(json.dumps(options))
    )


def _source(name: str | None, folder: Path) -> Path | None:
    """A checkpoint to learn from. It is never the one that this run writes, even if the two share a name."""
    if name is None:
        return None
    locate_checkpoint(name)
    if (path := find_checkpoint(name, outside=folder)) is None:
        raise EdgecapError(f"this run would be written over {name}; choose another folder with --out")
    return path


def _design(training: Training) -> str:
    if training.init:
        design = read_tensors(locate_checkpoint(training.init))[1]["config"]["design"]
        if training.model not in (None, design):
            raise EdgecapError(
                f"--init {training.init} is a {design} model, not {training.model}; leave --model out"
            )
        if training.encoder or training.glove or training.changes.get("embedding", "learnt") != "learnt":
            raise EdgecapError("--init keeps its model's encoder and embedding; leave those options out")
        return design
    if training.model not in DESIGNS:
        raise EdgecapError(f"name a model with --model ({', '.join(DESIGNS)}), or a checkpoint with --init")
    return training.model


def _recipe(design: str, training: Training, images: int, known_words: int) -> Recipe:
    recipes, changes = DESIGNS[design].recipes, training.changes
    if training.recipe not in recipes:
        raise EdgecapError(f"{design} has no {training.recipe} recipe; use --recipe {' or '.join(recipes)}")
    recipe = recipes[training.recipe]
    if known_words:
        recipe = replace(
            recipe, min_count=1, embedding="learnt", encoder_rate=0.0, self_critical=0, muon_rate=0.0
        )
        recipe = replace(recipe, learning_rate=min(recipe.learning_rate, 1e-3))
    if recipe.anneal and images < FEW_IMAGES:
        # Every word matters, CIDEr's statistics are too thin to be a reward, and an epoch is only a few updates.
        updates = math.ceil(images / changes.get("batch", recipe.batch))
        recipe = replace(recipe, min_count=1, loss="plain", encoder_rate=0.0, self_critical=0)
        recipe = replace(recipe, epochs=min(max(recipe.epochs, MIN_UPDATES // updates), 100))
        if known_words:  # and a few photos must not wipe out what thousands taught
            recipe = replace(recipe, settled_words=known_words, learning_rate=1e-4, count_all_splits=True)
    epochs, rate = changes.get("epochs", recipe.epochs), changes.get("learning_rate", recipe.learning_rate)
    # A short run stays short.
    self_critical = recipe.self_critical * min(epochs, recipe.epochs) // recipe.epochs
    recipe = replace(
        recipe,
        self_critical=self_critical,
        views=min(recipe.views, epochs + self_critical, max(MOST_VIEWS // images, 1)),
        muon_rate=recipe.muon_rate * (rate / recipe.learning_rate),
        embedding="glove" if training.glove else recipe.embedding,
    )
    recipe = replace(recipe, **changes)
    if (recipe.embedding == "glove") != bool(training.glove):
        raise EdgecapError(
            f"--glove goes with --embedding glove, not {recipe.embedding}"
            if training.glove
            else "this recipe needs GloVe's vectors; pass --glove glove.6B.200d.txt (see docs/reproduce.md)"
        )
    return recipe
