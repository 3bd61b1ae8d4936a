"""SigLIP2's embeddings of sentences.

Its text tower takes 25 ms a sentence, which is nearly two hours for COCO's. So it reads a sample that covers the pool's
words, and a bag-of-words network fitted to that sample embeds the others.
"""

import hashlib
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from tqdm import tqdm

from runtime.errors import EdgecapError
from runtime.files import cache_folder
from train import hardware
from train.inputs.contents import digest
from train.inputs.shards import Shards
from train.metrics import tokenize
from train.models import accelerated

POSITIONS = 64  # the tower pools the last one, so shorter padding gives nonsense
SAMPLE = 14_000  # sentences of a large file that the tower reads
SMALL = 6000  # a file of no more sentences is read whole
WIDTH, EPOCHS = 512, 12


def embed_pool(name: str, width: int, files: Sequence[Sequence[str]]) -> Tensor:
    """Unit vectors `[sentences, width]` for the sentences of all files, end to end."""
    read = list(dict.fromkeys(text for file in files for text in _sample(file)))
    return _embed(name, width, read, [sentence for file in files for sentence in file])


def embed_groups(name: str, width: int, groups: Sequence[Sequence[str]], typical: Sequence[str]) -> Tensor:
    """The mean of each group's unit vectors, in fp16.

    The tower reads a sample of the `typical` sentences, which it may have read for a pool, or of all if those are few.
    """
    if len(typical) < SAMPLE:
        typical = list(dict.fromkeys(text for group in groups for text in group))
    read = list(dict.fromkeys(_sample(typical)))
    shards = Shards(cache_folder("sentences") / digest([name, read]), (width,), "float16")
    keys = [_key("\n".join(group)) for group in groups]
    if missing := {key: group for key, group in zip(keys, groups, strict=True) if key not in shards}:
        embedded = _embed(name, width, read, [text for group in missing.values() for text in group])
        means = group_means(embedded, torch.tensor([len(group) for group in missing.values()]))
        shards.add(list(missing), means.float().numpy())
    return torch.from_numpy(shards.read(keys))


def group_means(embeddings: Tensor, sizes: Tensor) -> Tensor:
    """The mean of each run of so many rows."""
    rows = torch.arange(len(embeddings))
    return functional.embedding_bag(rows, embeddings, sizes.cumsum(0) - sizes, mode="mean")


def _embed(name: str, width: int, read: Sequence[str], sentences: Sequence[str]) -> Tensor:
    exact = _exact(name, read, Shards(cache_folder("sentences") / digest(name), (width,), "float16"))
    rows = {text: row for row, text in enumerate(read)}
    if all(text in rows for text in sentences):
        return exact[[rows[text] for text in sentences]].to(hardware.fast_dtype())
    embedded = _estimate(read, exact, sentences)
    known = [place for place, text in enumerate(sentences) if text in rows]
    embedded[known] = exact[[rows[sentences[place]] for place in known]].to(embedded.dtype)
    return embedded


def _key(text: str) -> bytes:
    return hashlib.sha256(text.encode(errors="replace")).digest()[:20]


def _sample(sentences: Sequence[str]) -> Sequence[str]:
    """All of a few. Of many, a seeded sample that has each recurring word twice, if there is room."""
    if len(sentences) <= SMALL:
        return sentences
    shuffled = [sentences[row] for row in np.random.default_rng(0).permutation(len(sentences))]
    words = [set(tokenize(text)) for text in shuffled]
    counts = Counter(word for found in words for word in found)
    chosen, seen = shuffled[: SAMPLE // 2], Counter(word for found in words[: SAMPLE // 2] for word in found)
    for wanted in (1, 2):
        for text, found in zip(shuffled, words, strict=True):
            if len(chosen) < SAMPLE and any(seen[word] < wanted and counts[word] >= 5 for word in found):
                chosen.append(text)
                seen.update(found)
    return list(dict.fromkeys([*chosen, *shuffled]))[:SAMPLE]


@torch.no_grad()
def _exact(name: str, sentences: Sequence[str], shards: Shards) -> Tensor:
    keys = [_key(text) for text in sentences]
    if missing := [(key, text) for key, text in zip(keys, sentences, strict=True) if key not in shards]:
        tower = _TextTower(name)
        for start in tqdm(range(0, len(missing), 512), desc="Sentences", disable=None, leave=False):
            shard, texts = zip(*missing[start : start + 512], strict=True)
            shards.add(
                shard, torch.cat([tower(texts[at : at + 16]) for at in range(0, len(texts), 16)]).numpy()
            )
    return torch.from_numpy(shards.read(keys)).float()


class _TextTower:
    def __init__(self, name: str) -> None:
        from transformers import AutoTokenizer, SiglipTextModel, logging

        logging.set_verbosity_error()  # or it lists every weight of the image tower as unexpected
        try:
            self.tokenizer, model = AutoTokenizer.from_pretrained(name), SiglipTextModel.from_pretrained(name)
        except OSError as error:
            raise EdgecapError(f"cannot fetch {name}, which reads the sentences: {error}") from error
        if accelerated.available():
            for path, layer in list(model.named_modules()):
                if isinstance(layer, nn.Linear) and ".layers." in f".{path}":
                    model.set_submodule(path, accelerated.Int8Linear(layer))
                elif path.endswith("activation_fn"):
                    model.set_submodule(path, nn.GELU())
        self.model = model.eval().to(hardware.device(), hardware.fast_dtype())

    def __call__(self, texts: Sequence[str]) -> Tensor:
        tokens = self.tokenizer(
            [text.lower() for text in texts], padding="max_length", max_length=POSITIONS, truncation=True
        )["input_ids"]
        pooled = self.model(torch.tensor(tokens, device=hardware.device())).pooler_output
        return functional.normalize(pooled.float()).cpu()


class _BagOfWords(nn.Module):
    def __init__(self, terms: int, width: int) -> None:
        super().__init__()
        self.terms = nn.EmbeddingBag(terms, WIDTH, mode="sum")
        nn.init.normal_(self.terms.weight, std=0.05)
        self.mix = nn.Sequential(nn.Linear(WIDTH, 2 * WIDTH), nn.GELU(), nn.Linear(2 * WIDTH, WIDTH))
        self.output = nn.Linear(WIDTH, width)

    def forward(self, bags: Sequence[Sequence[int]]) -> Tensor:
        offsets = torch.tensor([0, *map(len, bags[:-1])]).cumsum(0)
        summed = self.terms(torch.tensor([term for bag in bags for term in bag], dtype=torch.int64), offsets)
        summed = functional.layer_norm(summed, (WIDTH,))
        return self.output(summed + self.mix(summed)).float()


def _terms(text: str) -> list[str]:
    words = tokenize(text)
    return [*words, *map(" ".join, pairwise(words))]


def _estimate(read: Sequence[str], exact: Tensor, sentences: Sequence[str]) -> Tensor:
    counts = Counter(term for text in read for term in _terms(text))
    kept = (term for term, count in counts.items() if count >= 8 or " " not in term)
    ids = {term: index for index, term in enumerate(kept)}

    def bags(texts: Sequence[str]) -> list[list[int]]:
        return [[ids[term] for term in _terms(text) if term in ids] for text in texts]

    centre, spread, known = exact.mean(0), (exact - exact.mean(0)).std(), bags(read)
    with torch.random.fork_rng(devices=[]), torch.autocast("cpu", enabled=hardware.has_bfloat16()):
        torch.manual_seed(0)
        network = _BagOfWords(len(ids), exact.shape[1])
        batches = [rows for _ in range(EPOCHS) for rows in torch.randperm(len(read)).split(256)]
        groups = [{"params": list(network.terms.parameters())}, {"params": list(network.parameters())[1:]}]
        optimiser = torch.optim.AdamW(groups, weight_decay=0.1, fused=True)
        schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, [2e-2, 3e-3], len(batches), pct_start=0.1)
        for rows in batches:
            optimiser.zero_grad()
            with torch.enable_grad():
                guess = network([known[row] for row in rows.tolist()])
                functional.mse_loss(guess, (exact[rows] - centre) / spread).backward()
            optimiser.step()
            schedule.step()
            torch.clear_autocast_cache()
        with torch.no_grad():
            guesses = (network(bags(sentences[at : at + 2048])) for at in range(0, len(sentences), 2048))
            return torch.cat(
                [functional.normalize(centre + spread * guess).to(hardware.fast_dtype()) for guess in guesses]
            )
