"""How a model is trained. Each model's file has its recipes; `TUNED` is what they share."""

from dataclasses import dataclass

LOSSES = ("plain", "consensus")
EMBEDDINGS = ("learnt", "bert", "glove")


@dataclass(frozen=True)
class Recipe:
    """The defaults are the usual settings of the published models: Adam, cross-entropy, early stopping."""

    # Words
    min_count: int = 5
    count_all_splits: bool = False
    delete_rare: bool = False  # from the captions; otherwise they become the unknown token
    delete_numbers: bool = False
    embedding: str = "learnt"
    # Regularisation
    normalise: bool = False
    dropout: float = 0.5
    feature_dropout: float = 0.0
    views: int = 1  # of each image: itself, its mirror, then crops
    flips: bool = False  # horizontal and vertical, in place of those views
    label_smoothing: float = 0.0
    weight_decay: float = 0.0
    loss: str = "plain"
    # Optimiser
    epochs: int = 100
    patience: int | None = 1  # epochs without a better validation loss before stopping
    batch: int = 32  # rows
    captions_per_row: int = 5  # a row is one image, encoded once, with up to this many of its captions
    learning_rate: float = 1e-3
    muon_rate: float = 0.0  # above zero, Muon takes the decoder's hidden matrices from Adam
    anneal: bool = False  # warm up, then fall to zero, and keep the last epoch
    encoder_rate: float = 0.0  # above zero, the encoder is fine-tuned
    settled_words: int = 0  # so many words keep their embedding and output rows; the others learn quickly
    teacher: str | None = None  # a checkpoint to distil
    # Afterwards
    self_critical: int = 0  # epochs
    self_critical_rate: float = 5e-4
    length_penalties: tuple[float, ...] = (0.0,)  # the candidates, tried on validation
    seed: int = 0


TUNED = Recipe(
    min_count=4,
    normalise=True,
    dropout=0.3,
    feature_dropout=0.2,
    views=2,
    label_smoothing=0.1,
    weight_decay=0.1,
    epochs=5,
    patience=None,
    learning_rate=6e-3,
    muon_rate=4e-3,
    anneal=True,
    self_critical=3,
    length_penalties=(0.0, 0.25, 0.5, 0.75, 1.0),
)
