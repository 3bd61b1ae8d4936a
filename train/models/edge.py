"""Our design: the most caption per millisecond. A step is three matrix products and a dot-product attention."""

from dataclasses import replace

import torch
from torch import Tensor, nn

from train.loop.recipe import TUNED
from train.models.contract import Decoder, Design, Memory, Sizes, State, Step
from train.models.encoders import EncoderConfig
from train.models.layers import Dropout, Features, Lstm, embedding


class Edge(Decoder):
    attends = True

    def __init__(self, sizes: Sizes) -> None:
        super().__init__()
        self.features = Features(sizes)
        self.place = nn.Parameter(torch.zeros(sizes.regions, sizes.hidden))
        self.regions = nn.Linear(sizes.channels, sizes.hidden)
        self.key = nn.Linear(sizes.hidden, sizes.hidden, bias=False)
        self.value = nn.Linear(sizes.hidden, sizes.embedding)
        self.overall = nn.Linear(2 * sizes.hidden, sizes.embedding)
        self.image_gates = nn.Linear(sizes.embedding, 4 * sizes.hidden, bias=False)
        self.embed = embedding(sizes)
        self.lstm = Lstm(sizes.embedding, sizes.hidden)
        self.language = nn.Linear(sizes.hidden, sizes.embedding)
        self.dropout = Dropout(sizes.dropout)
        self.output = nn.Linear(sizes.embedding, sizes.words)

    def start(self, features: Tensor) -> tuple[Memory, State]:
        regions = self.dropout((self.regions(self.features(features)) + self.place).relu())
        # The last region is a transformer's class token; for a convolutional encoder it is just a corner.
        overall = self.dropout(self.overall(torch.cat([regions.mean(1, keepdim=True), regions[:, -1:]], -1)))
        keys = self.key(regions).transpose(1, 2) * regions.shape[-1] ** -0.5  # [batch, hidden, regions]
        return (keys, self.value(regions), self.image_gates(overall)), self.lstm.zeros(overall)

    def step(self, token: Tensor, memory: Memory, state: State) -> Step:
        keys, values, image_gates = memory
        h, c = self.lstm(self.lstm.input(self.dropout(self.embed(token))) + image_gates, *state)
        weights = (h @ keys).softmax(-1)  # [batch, beam, regions]
        return Step(hidden=self.language(self.dropout(h)) + weights @ values, state=(h, c), attention=weights)

    def head(self, hidden: Tensor) -> Tensor:
        return self.output(hidden.relu())


EDGE = Design(
    Edge,
    EncoderConfig("timm/mobilenetv4_conv_small.e2400_r224_in1k", size=224, grid=7),
    embedding=256,
    hidden=384,
    recipes={
        "tuned": replace(TUNED, epochs=8, views=8, dropout=0.15, feature_dropout=0.1, encoder_rate=5e-4)
    },
)
EDGE_LARGE = replace(
    EDGE,
    encoder=EncoderConfig("timm/vit_base_patch14_dinov2.lvd142m", size=168, grid=6),
    recipes={"tuned": replace(TUNED, self_critical=8, self_critical_rate=7e-4)},
)
