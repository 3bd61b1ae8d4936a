"""Does an engine say what PyTorch said? A bundle carries a few pictures, and the reference's answers to them."""

import io
import math
from dataclasses import dataclass

import numpy as np

from runtime.backends.interface import Backend
from runtime.beams import first_scores, winner
from runtime.decode import Decoding, Steps
from runtime.manifest import PROBES
from runtime.options import DEFAULT_BEAM

TIE = 1e-4  # two captions this close in score may come out in either order


@dataclass(frozen=True)
class Agreement:
    # Along the reference's caption: the mean gap in log-probability per word, on the worst photo.
    error: float
    tolerance: float
    equal: int  # searches that gave the reference's tokens
    searches: int
    failure: str | None

    def __str__(self) -> str:
        figures = f"{self.equal} of {self.searches} captions equal, "
        figures += f"score error {self.error:.2g} (limit {self.tolerance:g})"
        return f"{self.failure}: {figures}" if self.failure else figures


def check_probes(backend: Backend, capacity: int = 1) -> Agreement:
    """Hold a lane of this capacity to the reference: to its scores and, in fp32 at its beam, to its tokens."""
    bundle, search = backend.bundle, backend.bundle.search(backend.beam)
    with np.load(io.BytesIO(bundle.read(PROBES))) as stored:
        probes = dict(stored)
    decoding = Decoding(backend, capacity, search)
    tolerance = bundle.precisions[backend.precision].tolerance
    exact = backend.precision == "fp32"
    error, equal, failure = 0.0, 0, None
    for probe, pixels in enumerate(probes["pixels"]):
        row = min(probe, capacity - 1)  # in a batch, each probe takes another place
        traces, prior = decoding.run([pixels] * (row + 1))[row]
        decoding.encode([pixels] * (row + 1))
        for index, (steps, trace) in enumerate(zip(decoding.steps, traces, strict=True)):
            tokens = [token for token in probes["tokens"][probe, index].tolist() if token >= 0]
            expected = probes["scores"][probe, index, : len(tokens)]
            best = winner([trace], search.length_penalty)
            gap = float(np.mean(_gaps_along(steps, row, tokens, expected)))
            if best is None or not math.isfinite(prior + gap):
                failure = "its scores are not numbers"
                continue
            equal += best.tokens == tokens
            if (
                exact
                and search.beam == DEFAULT_BEAM
                and best.tokens != tokens
                and abs(best.score - expected.sum()) > TIE
            ):
                failure = "its captions differ from PyTorch's"
            # A blank frame has next to no signal, so rounding decides its words. It need only give numbers.
            if exact or pixels.min() != pixels.max():
                error = max(error, gap)
    if error > tolerance:
        failure = failure or "its scores differ from PyTorch's"
    return Agreement(error, tolerance, equal, len(probes["pixels"]) * len(decoding.steps), failure)


def _gaps_along(steps: Steps, row: int, tokens: list[int], expected: np.ndarray) -> list[float]:
    """Feed the reference's words to one live beam, and look each next word up among the step's best."""
    gaps, (capacity, beam) = [], steps.token.host.shape[1:]
    for step, (token, wanted) in enumerate(zip(tokens, expected.tolist(), strict=True)):
        steps.bind(step, capacity)()
        offered, scored = steps.token[step + 1], steps.score[step + 1]
        steps.memory.download(offered, scored)
        scores = scored.host[row].astype(float)
        if (found := (offered.host[row] == token) & ~np.isneginf(scores)).any():
            gaps.append(abs(scores[found][0] - wanted))
        else:  # it can score no more than the last of the best, nor than what they leave over
            most = np.minimum(scores[-1], np.log(np.maximum(1 - np.exp(scores).sum(), 1e-6)))
            gaps.append(np.maximum(wanted - most, 0.0))
        offered.host[:], scored.host[:] = token, first_scores(capacity, beam)
        steps.memory.upload(offered)
        steps.memory.upload(scored)
    return gaps
