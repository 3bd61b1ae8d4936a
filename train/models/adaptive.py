"""Lu et al. 2017, "Knowing When to Look": attention over the image's regions and a visual sentinel."""

import torch
from torch import Tensor, nn

from train.loop.recipe import TUNED, Recipe, Stage
from train.models.contract import Decoder, Design, Memory, Sizes, State, Step
from train.models.encoders import EncoderConfig
from train.models.layers import AdditiveAttention, Dropout, FeatureNorm, Lstm, embedding


class Adaptive(Decoder):
    attends = sentinel = True

    def __init__(self, sizes: Sizes) -> None:
        super().__init__()
        self.features = FeatureNorm(sizes)
        self.regions = nn.Linear(sizes.channels, sizes.hidden)
        self.overall = nn.Linear(sizes.channels, sizes.hidden)
        self.embed = embedding(sizes)
        # The LSTM's four gates and the sentinel's, from x = [embedding; v_g] and from h.
        self.split = [4 * sizes.hidden, sizes.hidden]
        self.word_gates = nn.Linear(sizes.embedding, sum(self.split))
        self.image_gates = nn.Linear(sizes.hidden, sum(self.split), bias=False)
        self.recurrent = nn.Linear(sizes.hidden, sum(self.split), bias=False)
        self.attend = AdditiveAttention(sizes.hidden, sizes.hidden)
        self.sentinel_key = nn.Linear(sizes.hidden, self.attend.key.out_features)
        self.dropout = Dropout(sizes.dropout)
        self.output = nn.Linear(sizes.hidden, sizes.words)

    def start(self, features: Tensor) -> tuple[Memory, State]:
        features = self.features(features)
        v = self.dropout(self.features.bounded(self.regions(features)).relu())  # [batch, regions, d]
        v_g = self.dropout(self.features.bounded(self.overall(features.mean(1, keepdim=True))).relu())
        zero = torch.zeros_like(v_g)
        return (v, self.attend.key(v).unsqueeze(1), self.image_gates(v_g)), (zero, zero)

    def step(self, token: Tensor, memory: Memory, state: State) -> Step:
        (v, keys, image_gates), (h, c) = memory, state
        gates = self.word_gates(self.dropout(self.embed(token))) + image_gates + self.recurrent(h)
        gates, sentinel_gate = gates.split(self.split, -1)
        h, c = Lstm.update(gates, c)
        s = sentinel_gate.sigmoid() * c.tanh()
        query = self.attend.query(h)
        scores = [self.attend(keys, query), self.attend(self.sentinel_key(s).unsqueeze(2), query)]
        weights = torch.cat(scores, -1).softmax(-1)  # [batch, beam, regions + 1]
        alpha, beta = weights.split([v.shape[1], 1], -1)
        return Step(hidden=beta * s + alpha @ v + h, state=(h, c), attention=weights)

    def head(self, hidden: Tensor) -> Tensor:
        return self.output(self.dropout(hidden))


ADAPTIVE = Design(
    Adaptive,
    EncoderConfig("timm/resnet50.a1_in1k", size=224, grid=7),
    embedding=512,
    hidden=512,
    recipes={"published": Recipe((Stage(learning_rate=5e-4, batch=16),)), "tuned": TUNED.staged(views=1)},
)
