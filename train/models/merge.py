"""The merge architecture: the LSTMs read words alone, and the image is added to what they make of them."""

from dataclasses import replace

from torch import Tensor, nn

from train.loop.recipe import TUNED, Recipe, Stage
from train.models.contract import Decoder, Design, Memory, Sizes, State, Step
from train.models.encoders import EncoderConfig
from train.models.layers import Dropout, FeatureNorm, Lstm, embedding


class Merge(Decoder):
    def __init__(self, sizes: Sizes) -> None:
        super().__init__()
        narrow = sizes.hidden // 2
        self.features = FeatureNorm(sizes)
        self.image = nn.Linear(sizes.channels, sizes.hidden)
        self.embed = embedding(sizes)
        self.dropout = Dropout(sizes.dropout)
        self.first = Lstm(sizes.embedding, narrow)
        self.second = Lstm(narrow, sizes.hidden)
        self.dense = nn.Linear(sizes.hidden, narrow)
        self.output = nn.Linear(narrow, sizes.words)

    def start(self, features: Tensor) -> tuple[Memory, State]:
        image = self.features.bounded(self.image(self.features(features).mean(1, keepdim=True))).relu()
        return (image,), (*self.first.zeros(image), *self.second.zeros(image))

    def step(self, token: Tensor, memory: Memory, state: State) -> Step:
        (image,) = memory
        low, low_cell = self.first(self.first.input(self.dropout(self.embed(token))), *state[:2])
        h, c = self.second(self.second.input(low), *state[2:])
        return Step(hidden=h + image, state=(low, low_cell, h, c))

    def head(self, hidden: Tensor) -> Tensor:
        return self.output(self.dense(hidden).relu())


MERGE = Design(
    Merge,
    EncoderConfig("timm/inception_v3.tv_in1k", size=299, grid=1),
    embedding=200,
    hidden=512,
    recipes={
        "published": Recipe(
            (Stage(epochs=20, patience=None),),
            min_count=10,
            delete_rare=True,
            delete_numbers=True,
            embedding="glove",
            feature_dropout=0.4,
        ),
        "tuned": replace(TUNED.staged(views=1), feature_dropout=0.4),
    },
)
