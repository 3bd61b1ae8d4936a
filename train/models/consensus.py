"""Wang, Huang and Luo 2020, "Human Consensus-Oriented Image Captioning": a soft-attention decoder.

Its contribution, the consensus loss, is in `train/inputs/batches.py` and serves every model.
"""

from dataclasses import replace

from torch import Tensor, nn

from train.loop.recipe import TUNED, Recipe, Stage
from train.models.contract import Decoder, Design, Memory, Sizes, State, Step
from train.models.encoders import EncoderConfig
from train.models.layers import AdditiveAttention, Dropout, FeatureNorm, Lstm, embedding


class SoftAttention(Decoder):
    attends = True

    def __init__(self, sizes: Sizes) -> None:
        super().__init__()
        self.features = FeatureNorm(sizes)
        self.first_h = nn.Linear(sizes.channels, sizes.hidden)
        self.first_c = nn.Linear(sizes.channels, sizes.hidden)
        self.embed = embedding(sizes)
        self.attend = AdditiveAttention(sizes.channels, sizes.hidden)
        self.lstm = Lstm(sizes.embedding, sizes.hidden)
        self.context_gates = nn.Linear(sizes.channels, 4 * sizes.hidden, bias=False)
        self.dropout = Dropout(sizes.dropout)
        self.output = nn.Linear(sizes.hidden, sizes.words)

    def start(self, features: Tensor) -> tuple[Memory, State]:
        regions = self.features(features)
        mean = regions.mean(1, keepdim=True)
        keys = self.attend.key(regions).unsqueeze(1)
        return (regions, keys), (self.first_h(mean).tanh(), self.first_c(mean))

    def step(self, token: Tensor, memory: Memory, state: State) -> Step:
        (regions, keys), (h, c) = memory, state
        weights = self.attend(keys, self.attend.query(h)).softmax(-1)  # [batch, beam, regions]
        gates = self.lstm.input(self.dropout(self.embed(token))) + self.context_gates(weights @ regions)
        h, c = self.lstm(gates, h, c)
        return Step(hidden=h, state=(h, c), attention=weights)

    def head(self, hidden: Tensor) -> Tensor:
        return self.output(self.dropout(hidden))


CONSENSUS = Design(
    SoftAttention,
    EncoderConfig("timm/resnet18.tv_in1k", size=224, grid=7),
    embedding=256,
    hidden=256,
    recipes={
        "published": Recipe((Stage(learning_rate=5e-4, batch=16),), loss="consensus"),
        "tuned": replace(TUNED, loss="consensus"),
    },
)
