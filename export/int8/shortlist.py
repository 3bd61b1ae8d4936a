"""Step graphs that offer only the model's shortlist of words, so that their weights fit a core's cache."""

import copy
from collections.abc import Mapping, Sequence

import torch
from torch import Tensor, nn

from export.activations import Feed
from export.graph import Graph
from export.rewrites import rewrite
from export.tracing import trace_step
from runtime.manifest import ENCODER
from runtime.vocabulary import STOP, Vocabulary
from train.models.contract import Decoder
from train.models.model import Model
from train.models.search import SearchStep

RIDGE = 1e-2  # as a share of the inputs' mean variance


def shortlisted_steps(
    model: Model, words: list[int], feeds: Mapping[str, Sequence[Feed]]
) -> dict[str, Graph]:
    graphs = {}
    for name, decoder in zip((name for name in feeds if name != ENCODER), model.decoders, strict=True):
        step = ShortlistStep(decoder, model.vocabulary, words, _head_inputs(decoder, feeds[name]))
        graphs[name], _ = trace_step(model, step)
        rewrite(graphs[name])
    return graphs


class ShortlistStep(SearchStep):
    """One more logit stands for all the other words. It takes their share of the softmax, and is never chosen.

    Without it, scores would rise most where the model is least sure. It is a linear fit on `inputs`, a sample of
    what the head's last layer reads.
    """

    words: Tensor

    @torch.no_grad()
    def __init__(self, decoder: Decoder, vocabulary: Vocabulary, words: list[int], inputs: Tensor) -> None:
        super().__init__(copy.deepcopy(decoder), vocabulary)
        others, full = sorted(set(range(vocabulary.unknown)) - set(words)), decoder.output
        weight, bias = _linear_fit(inputs, full(inputs)[:, others].logsumexp(1))
        self.decoder.output = short = nn.Linear(full.in_features, len(words) + 1)
        short.weight.copy_(torch.cat([full.weight[words], weight[None]]))
        short.bias.copy_(torch.cat([full.bias[words], bias[None]]))
        self.decoder.embed = _Rows(decoder.embed, [vocabulary.unknown, vocabulary.start, *words])
        self.masks.rows = self.masks.rows[:, [*words, others[0]]]
        self.register_buffer("words", torch.tensor(words))

    def log_probabilities(self, hidden: Tensor, token: Tensor) -> Tensor:
        return super().log_probabilities(hidden, token)[..., :-1]

    def word(self, column: Tensor) -> Tensor:
        return self.words[column]


class _Rows(nn.Embedding):
    """Some rows of an embedding, since engines fold it into a table many times as wide. Other tokens get the first."""

    row: Tensor

    def __init__(self, full: nn.Embedding, tokens: list[int]) -> None:
        super().__init__(len(tokens), full.embedding_dim, _weight=full.weight[tokens])
        self.register_buffer("row", torch.zeros(full.num_embeddings, dtype=torch.int64))
        self.row[tokens] = torch.arange(len(tokens))

    def forward(self, token: Tensor) -> Tensor:
        return super().forward(self.row[token])


def _linear_fit(inputs: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
    centred = (inputs - inputs.mean(0)).double()
    spread = centred.T @ centred
    spread.diagonal().add_(RIDGE * spread.diagonal().mean())
    weight = torch.linalg.solve(spread, centred.T @ targets.double()).float()
    return weight, targets.mean() - inputs.mean(0) @ weight


@torch.no_grad()
def _head_inputs(decoder: Decoder, feeds: Sequence[Feed]) -> Tensor:
    """What the head's last layer reads, for each live beam of these steps."""
    read: list[Tensor] = []
    with decoder.output.register_forward_pre_hook(lambda _, inputs: read.append(inputs[0])):
        for feed in feeds:
            tensors = {name: torch.from_numpy(values) for name, values in feed.items()}
            memory, state = (
                tuple(tensor for name, tensor in tensors.items() if name.startswith(kind))
                for kind in ("memory", "state")
            )
            hidden = decoder.step(tensors["token"], memory, state).hidden
            decoder.head(hidden[(tensors["token"] != STOP) & tensors["score"].isfinite()])
    return torch.cat(read)
