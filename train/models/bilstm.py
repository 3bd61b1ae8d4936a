"""Wang et al. 2016, "Image Captioning with Deep Bidirectional LSTMs": two decoders, one for each direction.

They are independent. One LSTM with `bidirectional=True` would see the word that it must predict.
"""

from dataclasses import replace

from torch import Tensor, nn

from train.loop.recipe import CROSS_ENTROPY, SELF_CRITICAL, TUNED, Recipe, Stage
from train.models.contract import Decoder, Design, Memory, Sizes, State, Step
from train.models.encoders import EncoderConfig
from train.models.layers import Dropout, FeatureNorm, Lstm, embedding


class OneDirection(Decoder):
    def __init__(self, sizes: Sizes) -> None:
        super().__init__()
        self.features = FeatureNorm(sizes)
        self.image = nn.Linear(sizes.channels, sizes.hidden)
        self.embed = embedding(sizes)
        self.text = Lstm(sizes.embedding, sizes.hidden)
        self.multimodal = Lstm(sizes.hidden, sizes.hidden)
        # The other half of the multimodal LSTM's input.
        self.image_gates = nn.Linear(sizes.hidden, 4 * sizes.hidden, bias=False)
        self.dropout = Dropout(sizes.dropout)
        self.output = nn.Linear(sizes.hidden, sizes.words)

    def start(self, features: Tensor) -> tuple[Memory, State]:
        image = self.image(self.features(features).mean(1, keepdim=True))
        image = self.dropout(self.features.bounded(image))
        return (self.image_gates(image),), (*self.text.zeros(image), *self.multimodal.zeros(image))

    def step(self, token: Tensor, memory: Memory, state: State) -> Step:
        (image_gates,) = memory
        text, text_cell = self.text(self.text.input(self.dropout(self.embed(token))), *state[:2])
        h, c = self.multimodal(self.multimodal.input(text) + image_gates, *state[2:])
        return Step(hidden=h, state=(text, text_cell, h, c))

    def head(self, hidden: Tensor) -> Tensor:
        return self.output(self.dropout(hidden))


BILSTM = Design(
    OneDirection,
    EncoderConfig("timm/vgg16.tv_in1k", size=224, grid=1),
    embedding=512,
    hidden=512,
    recipes={
        "published": Recipe((Stage(learning_rate=1e-4, captions_per_row=1),), dropout=0.0),
        "tuned": replace(TUNED, whole_endings=False)  # read backwards, captions do end in "a"
        .staged(views=1)
        .staged(CROSS_ENTROPY, epochs=4, muon_rate=3e-3)
        .staged(SELF_CRITICAL, epochs=2),
    },
    reversed=(False, True),
)
