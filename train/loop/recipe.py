"""How a model is trained: its words, its regularisation, and a sequence of stages. Designs name their recipes."""

from dataclasses import dataclass, replace
from typing import Any

LOSSES = ("plain", "consensus")
EMBEDDINGS = ("learnt", "bert", "glove")
CROSS_ENTROPY, SELF_CRITICAL = "cross-entropy", "self-critical"


@dataclass(frozen=True)
class Shares:
    """By who wrote a source's captions, what its weight is multiplied by in one stage."""

    people: float = 1.0
    labelled: float = 1.0  # a vision-language model
    retrieved: float = 1.0  # the nearest sentences of a pool
    taught: float = 1.0  # the photos had none, so the run's teacher did
    sentences: float = 1.0  # they have no photos. A stage that trains the encoder cannot use them


@dataclass(frozen=True)
class Stage:
    """The defaults are the usual settings of the published models: Adam at a constant rate, and early stopping."""

    objective: str = CROSS_ENTROPY
    # Sources
    shares: Shares = Shares()
    views: int = 1  # of each image: itself, its mirror, then crops
    flips: bool = False  # horizontal and vertical, in place of those views
    camera: bool = False  # views other than the first get a camera's faults
    captions: int | None = None  # of an image in one epoch, drawn afresh; by default all
    captions_per_row: int = 5  # a row is one image, encoded once, with up to this many of its captions
    # Objective
    label_smoothing: float = 0.0
    naming: float = 0.0  # added to the self-critical reward for naming what the references agree on
    # Schedule
    epochs: int = 100
    patience: int | None = 1  # epochs without a better validation loss before stopping
    anneal: bool = False  # the rates warm up and then fall to zero, so the last epoch is the one kept
    batch: int = 32  # rows
    learning_rate: float = 1e-3
    beta2: float = 0.999
    weight_decay: float = 0.0
    muon_rate: float = 0.0  # above zero, Muon takes the decoder's hidden matrices from Adam
    encoder_rate: float = 0.0  # above zero, the encoder is fine-tuned
    encoder_muon: bool = False  # its 1 x 1 convolutions by Muon


@dataclass(frozen=True)
class Recipe:
    stages: tuple[Stage, ...] = (Stage(),)
    # Words
    min_count: int = 5
    count_all_splits: bool = False
    delete_rare: bool = False  # from the captions; otherwise they become the unknown token
    delete_numbers: bool = False
    embedding: str = "learnt"
    whole_endings: bool = False  # the search may not stop after words like "with"
    # The model
    normalise: bool = False
    dropout: float = 0.5
    feature_dropout: float = 0.0
    frequency_bias: bool = False  # logits start at the words' log frequencies
    inherit_decoder: bool = False  # from a teacher of the same kind, with its words
    continues: bool = False  # runs whole from `--init`, which otherwise fine-tunes gently
    # Every stage
    loss: str = "plain"
    seed: int = 0
    # Afterwards
    length_penalties: tuple[float, ...] = (0.0,)  # the candidates, tried on validation

    def staged(self, objective: str | None = None, **changes: Any) -> "Recipe":
        """This recipe with other settings in the stages of one objective, or in all."""
        stages = (replace(s, **changes) if objective in (None, s.objective) else s for s in self.stages)
        return replace(self, stages=tuple(stages))


ANNEALED = Stage(patience=None, anneal=True, beta2=0.98, views=2)
WORDS = replace(ANNEALED, epochs=5, learning_rate=6e-3, muon_rate=4e-3, weight_decay=0.1, label_smoothing=0.1)
REWARD = replace(
    ANNEALED,
    objective=SELF_CRITICAL,
    epochs=3,
    learning_rate=5e-4,
    muon_rate=5e-4,
    shares=Shares(retrieved=0),
)
TUNED = Recipe(
    (WORDS, REWARD),
    min_count=4,
    whole_endings=True,
    normalise=True,
    dropout=0.3,
    feature_dropout=0.2,
    frequency_bias=True,
    length_penalties=(0.0, 0.25, 0.5, 0.75, 1.0),
)
