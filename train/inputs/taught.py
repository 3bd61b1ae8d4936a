"""Captions for photos that have none, written by the run's teacher."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from tqdm import tqdm

from runtime.files import cache_folder
from runtime.vocabulary import STOP, sentence
from train import hardware
from train.datasets import Example
from train.inputs.contents import digest
from train.inputs.features import Features, cached_features, weights_digest
from train.inputs.shards import Shards
from train.metrics import is_ill_formed
from train.models.model import Model
from train.models.sampling import GREEDY, sample

TEMPERATURES = [GREEDY, 0.7]  # its best guess, and another thing that it might say
SHARD = 4096


def taught(examples: Sequence[Example], teacher: Model, name: str) -> tuple[Example, ...]:
    """Examples with captions are kept as they are. Unreadable photos stay without."""
    bare = [example.path for example in examples if not example.captions]
    if not bare:
        return tuple(examples)
    features = cached_features(teacher.encoder, bare, exact=False)
    key = digest([weights_digest(teacher.decoders), features.shards.folder.name])  # type: ignore[arg-type]
    shards = Shards(cache_folder("captions") / key, (len(TEMPERATURES), teacher.config.max_steps), "int32")
    missing = [row for row in np.flatnonzero(features.readable).tolist() if features.keys[row] not in shards]
    for start in tqdm(range(0, len(missing), SHARD), desc="Teacher's captions", disable=None, leave=False):
        rows = missing[start : start + SHARD]
        shards.add([features.keys[row] for row in rows], _tokens(teacher, features, np.array(rows)))
    captions = {
        path: _well_formed(shards.read([key])[0], teacher)
        for path, key, readable in zip(bare, features.keys, features.readable, strict=True)
        if readable
    }
    return tuple(
        example
        if example.captions
        else replace(example, captions=captions.get(example.path, ()), teacher=name)
        for example in examples
    )


@torch.no_grad()
def _tokens(teacher: Model, features: Features, rows: np.ndarray) -> np.ndarray:
    tokens = np.full((len(rows), len(TEMPERATURES), teacher.config.max_steps), STOP)
    with torch.random.fork_rng(), hardware.mixed_precision():
        torch.manual_seed(0)
        for start in range(0, len(rows), 64):
            drawn = sample(
                teacher, teacher.decoders[0], features[rows[start : start + 64]], TEMPERATURES
            ).tokens
            tokens[start : start + 64, :, : len(drawn)] = drawn.permute(1, 2, 0).cpu().numpy()
    return tokens


def _well_formed(tokens: np.ndarray, teacher: Model) -> tuple[str, ...]:
    """If none is, the best guess, so that the photo still teaches its features."""
    order = slice(None, None, -1 if teacher.reversed[0] else 1)
    texts = [
        sentence([teacher.vocabulary.words[t] for t in row if t != STOP][order]) for row in tokens.tolist()
    ]
    ended = [text for text, row in zip(texts, tokens, strict=True) if row[-1] == STOP]
    return tuple(text for text in ended if not is_ill_formed(text)) or (texts[0],)
