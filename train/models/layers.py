"""Layers that several decoders share."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from train.models.contract import Sizes


class Lstm(nn.Module):
    """An LSTM cell whose input arrives already multiplied into gates.

    Callers add up `input(x)` for each part of the input, so the image's part is computed once per image,
    and the word's part becomes a table at export.
    """

    def __init__(self, inputs: int, hidden: int) -> None:
        super().__init__()
        self.input = nn.Linear(inputs, 4 * hidden)
        self.recurrent = nn.Linear(hidden, 4 * hidden, bias=False)
        nn.init.ones_(self.input.bias[hidden : 2 * hidden])  # start by remembering

    def forward(self, gates: Tensor, h: Tensor, c: Tensor) -> tuple[Tensor, Tensor]:
        return self.update(gates + self.recurrent(h), c)

    @staticmethod
    def update(gates: Tensor, c: Tensor) -> tuple[Tensor, Tensor]:
        enter, forget, candidate, leave = gates.chunk(4, -1)
        c = forget.sigmoid() * c + enter.sigmoid() * candidate.tanh()
        return leave.sigmoid() * c.tanh(), c

    def zeros(self, like: Tensor) -> tuple[Tensor, Tensor]:
        zero = like.new_zeros(like.shape[0], 1, self.recurrent.in_features)
        return zero, zero


class Dropout(nn.Module):
    """Dropout that draws 64 random bits per eight values: on a CPU, torch's own takes a fifth of an epoch."""

    def __init__(self, share: float) -> None:
        super().__init__()
        self.below = round(256 * share)

    def forward(self, values: Tensor) -> Tensor:
        if not (self.training and self.below):
            return values
        bits = values.new_empty(values.numel() // 8 + 1, dtype=torch.int64).random_(-(2**63), None)
        keep = bits.view(torch.uint8)[: values.numel()].view(values.shape) >= self.below
        return values * keep.to(values.dtype).mul_(256 / (256 - self.below))


class FeatureNorm(nn.Module):
    """The recipe's treatment of the encoder's output.

    Normalising also subtracts the mean of the first batches. All images share one large component, along
    which Adam would otherwise take steps big enough to saturate the LSTM.
    """

    centre: Tensor
    batches: Tensor

    def __init__(self, sizes: Sizes) -> None:
        super().__init__()
        self.normalise, self.dropout = sizes.normalise, Dropout(sizes.feature_dropout)
        self.register_buffer("centre", torch.zeros(sizes.channels))
        self.register_buffer("batches", torch.zeros(()))

    def forward(self, features: Tensor) -> Tensor:
        if self.normalise:
            features = functional.layer_norm(features, features.shape[-1:])
            if self.training:  # with no branch on a tensor, which would wait for a GPU
                early = self.batches < 50
                self.centre.lerp_(features.detach().mean((0, 1)).float(), early / self.batches.add_(early))
            features = features - self.centre
        return self.dropout(features)

    def bounded(self, projected: Tensor) -> Tensor:
        """Normalise a wide projection of the features too: Muon would grow it until it drowned the words."""
        return 0.5 * functional.layer_norm(projected, projected.shape[-1:]) if self.normalise else projected


class AdditiveAttention(nn.Module):
    """Scores `w . tanh(key + query)`."""

    def __init__(self, values: int, hidden: int, size: int = 64) -> None:
        super().__init__()
        self.key = nn.Linear(values, size)
        self.query = nn.Linear(hidden, size, bias=False)
        self.weight = nn.Parameter(torch.randn(size) / size**0.5)

    def forward(self, keys: Tensor, query: Tensor) -> Tensor:
        """`keys` is `[batch, 1 or beam, regions, size]`, `query` `[batch, beam, size]`."""
        # With the weight as a vector, ONNX Runtime would run a product of its own for each row.
        scores = (keys + query.unsqueeze(2)).tanh() @ self.weight.unsqueeze(1)
        return scores.squeeze(-1)  # [batch, beam, regions]


def embedding(sizes: Sizes) -> nn.Embedding:
    return nn.Embedding.from_pretrained(0.3 * torch.randn(sizes.words, sizes.embedding), freeze=False)
