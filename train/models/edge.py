"""Our design: the most caption per millisecond. A step is three matrix products and a dot-product attention."""

from dataclasses import replace

import torch
from torch import Tensor, nn

from train.loop.recipe import CROSS_ENTROPY, REWARD, SELF_CRITICAL, TUNED, WORDS, Shares
from train.models import siglip
from train.models.contract import Decoder, Design, Memory, Sizes, State, Step
from train.models.encoders import EncoderConfig
from train.models.layers import Dropout, FeatureNorm, Lstm, embedding


class _Summary(nn.Module):
    """A projection of the encoder's vector for the whole image, or else of its mean."""

    def __init__(self, sizes: Sizes) -> None:
        super().__init__()
        self.pooled, self.features = sizes.pooled, FeatureNorm(sizes)
        self.project = nn.Linear(sizes.channels, sizes.hidden)

    def forward(self, features: Tensor) -> Tensor:
        whole = features[:, -1:] if self.pooled else features.mean(1, keepdim=True)
        return self.project(self.features(whole)).relu()


class Edge(Decoder):
    attends = True

    def __init__(self, sizes: Sizes) -> None:
        super().__init__()
        self.features = FeatureNorm(sizes)
        self.place = nn.Parameter(torch.zeros(sizes.regions, sizes.hidden))
        self.regions = nn.Linear(sizes.channels, sizes.hidden)
        self.summary = _Summary(sizes) if sizes.summary else None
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
        whole = self.dropout(self.summary(features)) if self.summary else regions[:, -1:]
        overall = self.dropout(self.overall(torch.cat([regions.mean(1, keepdim=True), whole], -1)))
        keys = self.key(regions).transpose(1, 2) * regions.shape[-1] ** -0.5  # [batch, hidden, regions]
        return (keys, self.value(regions), self.image_gates(overall)), self.lstm.zeros(overall)

    def step(self, token: Tensor, memory: Memory, state: State) -> Step:
        keys, values, image_gates = memory
        h, c = self.lstm(self.lstm.input(self.dropout(self.embed(token))) + image_gates, *state)
        weights = (h @ keys).softmax(-1)  # [batch, beam, regions]
        return Step(hidden=self.language(self.dropout(h)) + weights @ values, state=(h, c), attention=weights)

    def head(self, hidden: Tensor) -> Tensor:
        return self.output(hidden.relu())


# A general model: most of its photos have a model's captions, which teach much but are often loose. So the later
# stages lean on people's, and the reward is for naming the right thing as much as for CIDEr.
_GENERAL = replace(TUNED, min_count=5, dropout=0.15, feature_dropout=0.1)
_BROAD = replace(WORDS, batch=64, camera=True, captions=5)
_NAMING = replace(REWARD, naming=0.5, camera=True)
_DISTIL = replace(
    _BROAD,
    views=16,
    captions=2,
    captions_per_row=2,
    learning_rate=2e-3,
    muon_rate=2e-3,
    weight_decay=0.02,
    encoder_rate=1e-3,
    encoder_muon=True,
)
_SETTLE = replace(_BROAD, epochs=2, learning_rate=1.5e-3, muon_rate=1e-3)
# Going on from a general model with sentences that have no photos. They are many, so a new word must be common.
_FURTHER = replace(_GENERAL, continues=True, min_count=60)

EDGE = Design(
    Edge,
    EncoderConfig("timm/mobilenetv4_conv_small.e2400_r224_in1k", size=224, grid=7),
    embedding=256,
    hidden=384,
    recipes={
        "tuned": replace(TUNED, dropout=0.15, feature_dropout=0.1)
        .staged(views=8)
        .staged(CROSS_ENTROPY, epochs=8, encoder_rate=5e-4),
        "general": replace(
            _GENERAL,
            dropout=0.05,
            feature_dropout=0.0,
            inherit_decoder=True,
            stages=(
                replace(_DISTIL, epochs=5),
                replace(_NAMING, epochs=3, views=1, shares=Shares(taught=0.15, retrieved=0)),
            ),
        ),
        "further": replace(
            _FURTHER,
            dropout=0.05,
            feature_dropout=0.0,
            stages=(
                replace(_DISTIL, epochs=4, views=32, shares=Shares(people=0.5)),
                replace(_SETTLE, views=1, shares=Shares(people=0.5, taught=0.25, retrieved=0)),
                replace(_NAMING, epochs=3, views=1, shares=Shares(people=0.5, taught=0.2, retrieved=0)),
            ),
        ),
    },
    summary=True,
)
EDGE_LARGE = replace(
    EDGE,
    encoder=EncoderConfig(siglip.NAME, size=192, grid=6),
    recipes={
        "tuned": TUNED.staged(SELF_CRITICAL, epochs=8, learning_rate=7e-4),
        "general": replace(
            _GENERAL,
            stages=(
                replace(_BROAD, epochs=3, views=1),
                replace(_SETTLE, shares=Shares(retrieved=0.05)),
                replace(_NAMING, epochs=5, shares=Shares(retrieved=0.1)),
            ),
        ),
        "further": replace(
            _FURTHER,
            stages=(
                replace(_SETTLE, epochs=3, shares=Shares(retrieved=0.2)),
                replace(_NAMING, epochs=4, shares=Shares(retrieved=0.1, sentences=0.6)),
            ),
        ),
    },
)
