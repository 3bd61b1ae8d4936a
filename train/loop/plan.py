"""From what a user asked for to the settings of one run."""

import json
import math
from dataclasses import asdict, dataclass, field, fields, replace
from pathlib import Path
from typing import Any

from runtime.errors import EdgecapError
from runtime.files import sha256
from runtime.locate import find_checkpoint
from train.checkpoint import locate_checkpoint, read_tensors
from train.datasets import Dataset, Example
from train.datasets.sources import Mixture
from train.inputs.contents import digest
from train.loop.recipe import CROSS_ENTROPY, REWARD, SELF_CRITICAL, Recipe, Stage
from train.models import DESIGNS

FEW_IMAGES = 1000  # below this, annealed recipes adapt
MIN_UPDATES = 300
MOST_VIEWS = 50_000  # over all images; a large data set has variety enough, and each view is cached on disk
EVERY_STAGE = ("batch", "views", "flips")  # the other settings of a stage change the first one


@dataclass(frozen=True)
class Training:
    """What to train.

    model: A design's name; by default that of `init`.
    recipe: One of the design's recipes.
    out: The run's folder; by default `runs/DESIGN`.
    init: A checkpoint to fine-tune.
    encoder: A timm or SigLIP model in place of the design's.
    glove: A file of word vectors.
    changes: Fields of `Recipe` and `Stage` to override, and `teacher`, `self_critical` and `self_critical_rate`.
    """

    model: str | None = None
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
    teacher: Path | None
    encoder: str | None
    glove: Path | None
    few: bool  # there are under `FEW_IMAGES` photos
    options: dict[str, Any]  # everything that decides the result; a run resumes only if these match


def data_digest(dataset: Dataset) -> str:
    """What a checkpoint remembers of the train and val splits that `Dataset.for_training` gave it."""
    return digest([_described(dataset.train), _described(dataset.val)])


def _described(examples: tuple[Example, ...]) -> list[tuple[str, int, tuple[str, ...]]]:
    return [(e.path.name, e.path.stat().st_size, e.captions) for e in examples]


def make_plan(training: Training, mixture: Mixture) -> Plan:
    design, changes = _design(training), dict(training.changes)
    folder = training.out or Path("runs") / design
    init, teacher = (_source(name, folder) for name in (training.init, changes.pop("teacher", None)))
    if not teacher and (bare := [part.name for part in mixture.parts if part.kind == "taught"]):
        raise EdgecapError(
            f"the photos in {bare[0]} have no captions; write some with `edgecap label`, or pass --teacher edge-large"
        )
    recipes, images = DESIGNS[design].recipes, mixture.photos
    if training.recipe not in recipes:
        raise EdgecapError(f"{design} has no {training.recipe} recipe; use --recipe {' or '.join(recipes)}")
    recipe = recipes[training.recipe]
    if recipe.continues and not init:
        raise EdgecapError(f"the {training.recipe} recipe goes on from a trained model; name it with --init")
    if recipe.continues and images < FEW_IMAGES:
        raise EdgecapError(
            f"the {training.recipe} recipe needs {FEW_IMAGES} photos or more; leave --recipe out"
        )
    recipe = _for_fine_tuning(recipe) if init and not recipe.continues else recipe
    if few := images < FEW_IMAGES and recipe.stages[0].anneal:
        recipe = _for_few(recipe, len(mixture.train), changes.get("batch"), bool(init))
    recipe = _changed(recipe, changes, len(mixture.parts[0].rows), training.glove)
    recipe = _for_sentences(recipe) if mixture.sentences else recipe
    others = [
        (digest(_described(mixture.train[p.rows.start : p.rows.stop])), p.weight) for p in mixture.parts[1:]
    ]
    files = {"init": init, "teacher": teacher, "glove": training.glove}
    options = {
        "model": design,
        "recipe": training.recipe,
        "encoder": training.encoder and Path(training.encoder).name,
        "data": data_digest(mixture.first),
        "other_data": digest([mixture.parts[0].weight, others]),
        **asdict(recipe),
        **{key: file and sha256(file)[:12] for key, file in files.items()},
    }
    options = json.loads(json.dumps(options))
    return Plan(design, recipe, folder, init, teacher, training.encoder, training.glove, few, options)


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


def _for_fine_tuning(recipe: Recipe) -> Recipe:
    first = recipe.stages[0]
    stage = replace(first, encoder_rate=0.0, muon_rate=0.0, learning_rate=min(first.learning_rate, 1e-3))
    return replace(recipe, stages=(stage,), min_count=1, embedding="learnt")


def _for_few(recipe: Recipe, rows: int, batch: int | None, fine_tuning: bool) -> Recipe:
    """Every word matters, CIDEr's statistics are too thin to be a reward, and an epoch is only a few updates."""
    first = recipe.stages[0]
    epochs = min(max(first.epochs, MIN_UPDATES // math.ceil(rows / (batch or first.batch))), 100)
    stage = replace(first, epochs=epochs, encoder_rate=0.0)
    if fine_tuning:  # a few photos must not wipe out what thousands taught
        stage = replace(stage, learning_rate=2e-4, weight_decay=0.0, label_smoothing=0.0)
    return replace(recipe, stages=(stage,), min_count=1, loss="plain", count_all_splits=fine_tuning)


def _for_sentences(recipe: Recipe) -> Recipe:
    """Their words must be learnt, which takes cross-entropy behind a frozen encoder."""
    if any(stage.objective == CROSS_ENTROPY and not stage.encoder_rate for stage in recipe.stages):
        return recipe
    first, *later = recipe.stages
    frozen = replace(first, epochs=min(first.epochs, 2), views=1, encoder_rate=0.0)
    return replace(recipe, stages=(first, frozen, *later))


def _changed(recipe: Recipe, changes: dict[str, Any], images: int, glove: Path | None) -> Recipe:
    """Fewer epochs shorten the later stages too, and Muon's rate follows the learning rate."""
    known = {f.name for kind in (Stage, Recipe) for f in fields(kind)} | {
        "self_critical",
        "self_critical_rate",
    }
    if unknown := sorted(changes.keys() - known):
        raise EdgecapError(f"a recipe has no setting called {unknown[0]}")
    first, *later = recipe.stages
    of_stage = {f.name: changes[f.name] for f in fields(Stage) if f.name in changes}
    shorter = min(of_stage.get("epochs", first.epochs) / first.epochs, 1)
    muon_rate = first.muon_rate * (of_stage.get("learning_rate", first.learning_rate) / first.learning_rate)
    stages = [
        replace(first, **{"muon_rate": muon_rate, **of_stage}),
        *(replace(stage, epochs=int(stage.epochs * shorter + 1e-9)) for stage in later),
    ]
    if stages[-1].objective == CROSS_ENTROPY:
        muon = REWARD.muon_rate * bool(first.muon_rate)
        stages.append(replace(REWARD, epochs=0, views=first.views, batch=first.batch, muon_rate=muon))
    rate = changes.get("self_critical_rate", stages[-1].learning_rate)
    recipe = replace(recipe, stages=tuple(stages), embedding="glove" if glove else recipe.embedding).staged(
        SELF_CRITICAL,
        epochs=changes.get("self_critical", stages[-1].epochs),
        learning_rate=rate,
        muon_rate=rate * bool(stages[-1].muon_rate),
    )
    most = min(sum(stage.epochs for stage in recipe.stages), max(MOST_VIEWS // images, 1))
    kept = tuple(
        replace(s, views=s.views if s.encoder_rate else min(s.views, most)) for s in recipe.stages if s.epochs
    )
    recipe = replace(
        recipe, stages=kept, **{f.name: changes[f.name] for f in fields(Recipe) if f.name in changes}
    )
    if (recipe.embedding == "glove") != bool(glove):
        raise EdgecapError(
            f"--glove goes with --embedding glove, not {recipe.embedding}"
            if glove
            else "this recipe needs GloVe's vectors; pass --glove glove.6B.200d.txt (see docs/reproduce.md)"
        )
    return recipe.staged(**{name: changes[name] for name in EVERY_STAGE if name in changes})
