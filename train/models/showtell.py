"""Vinyals et al. 2015, "Show and Tell": the image is the LSTM's first input, and is fed only once."""

from torch import Tensor, nn

from train.loop.recipe import SELF_CRITICAL, TUNED, Recipe
from train.models.contract import Decoder, Design, Memory, Sizes, State, Step
from train.models.encoders import EncoderConfig
from train.models.layers import Dropout, FeatureNorm, Lstm, embedding


class ShowTell(Decoder):
    def __init__(self, sizes: Sizes) -> None:
        super().__init__()
        self.features = FeatureNorm(sizes)
        self.image = nn.Linear(sizes.regions * sizes.channels, sizes.embedding)
        self.embed = embedding(sizes)
        self.lstm = Lstm(sizes.embedding, sizes.hidden)
        self.dropout = Dropout(sizes.dropout)
        self.output = nn.Linear(sizes.hidden, sizes.words)

    def start(self, features: Tensor) -> tuple[Memory, State]:
        features = self.features(features)
        if self.features.normalise:
            # A linear change of basis, so the layer stays a dense one. What it learns in one cell of the
            # grid now carries over to the others, and its ten million weights overfit far less.
            features = 0.08 * features.mean(1, keepdim=True) + 0.01 * features
        image = self.image(features.flatten(1)).unsqueeze(1)  # [batch, 1, embedding]
        _, c = self.lstm.zeros(image)
        return (), self.lstm.update(self.lstm.input(self.dropout(image)), c)

    def step(self, token: Tensor, memory: Memory, state: State) -> Step:
        h, c = self.lstm(self.lstm.input(self.dropout(self.embed(token))), *state)
        return Step(hidden=h, state=(h, c))

    def head(self, hidden: Tensor) -> Tensor:
        return self.output(self.dropout(hidden))


SHOWTELL = Design(
    ShowTell,
    EncoderConfig("timm/mobilenetv2_100.ra_in1k", size=128, grid=4),
    embedding=512,
    hidden=500,
    recipes={
        "published": Recipe(count_all_splits=True, delete_rare=True),
        "tuned": TUNED.staged(views=6).staged(SELF_CRITICAL, epochs=5),
    },
)
