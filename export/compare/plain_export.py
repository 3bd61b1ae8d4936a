"""The export that most projects make: an encoder, and a decoder step that gives log-probabilities to the host."""

from pathlib import Path

from torch import Tensor, nn

from export.tracing import trace
from train.models.model import Model
from train.models.search import SearchStep


class _PlainStep(nn.Module):
    def __init__(self, search: SearchStep, states: int) -> None:
        super().__init__()
        self.search, self.states = search, states
        self.outputs = ["words", *(f"next_state{index}" for index in range(states))]
        search.masks.rows.clamp_(min=-1e4)  # not every runtime's softmax takes infinities

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        token, _, *rest = inputs
        step = self.search.decoder.step(token, tuple(rest[self.states :]), tuple(rest[: self.states]))
        return self.search.log_probabilities(step.hidden, token), *step.state


def export_plain(model: Model, folder: Path) -> None:
    for name, graph in trace(model, _PlainStep)[0].items():
        graph.inputs = [
            value for value in graph.inputs if any(value.name in node.input for node in graph.nodes)
        ]
        (folder / f"{name}.onnx").write_bytes(graph.model().SerializeToString())
