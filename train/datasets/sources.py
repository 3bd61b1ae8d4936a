"""Several weighted data sets as one."""

import logging
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from runtime.errors import EdgecapError
from train.datasets.dataset import Dataset
from train.datasets.example import Example
from train.datasets.identity import identities
from train.datasets.sentences import SENTENCES

log = logging.getLogger("edgecap")
POOL = "pool:"  # how the name of a teacher that retrieves sentences starts
SMALLEST_GROUP = 3  # sentences; fewer say too little of a scene, and make a poor reward
HELD_OUT = "05"  # identities below this, 2% of them, stay out of a later source that people did not caption


@dataclass(frozen=True)
class Source:
    """A data set, and how many times an epoch shows each of its photos. At 0.5, epochs take turns at its halves."""

    dataset: Dataset
    weight: float = 1.0
    limit: int | None = None  # of the photos to train on


@dataclass(frozen=True)
class Part:
    """A source's place among a mixture's training examples."""

    name: str
    kind: str  # a field of `Shares`
    weight: float
    rows: range


@dataclass(frozen=True)
class Mixture:
    train: tuple[Example, ...]  # photos, then groups of sentences that have none
    parts: tuple[Part, ...]
    val: tuple[Example, ...]  # the first source's: it chooses epochs, and gives the scores
    held_out: tuple[Example, ...]  # the other sources' validation photos, for the confidence
    first: Dataset
    sentences: tuple[Dataset, ...] = ()  # whole, with the groups that are not trained on

    @property
    def photos(self) -> int:
        """How many of `train` are."""
        return sum(len(part.rows) for part in self.parts if part.kind != SENTENCES)

    def draw(self, shares: Mapping[str, float], epoch: int, seed: int) -> np.ndarray:
        """The rows of one epoch. Shares of photos only weigh kinds against each other: a lone kind is taken whole."""
        most = max(shares[part.kind] for part in self.parts if part.kind != SENTENCES)
        drawn = []
        for index, part in enumerate(self.parts):
            share = shares[part.kind]
            weight = part.weight * (share if part.kind == SENTENCES else share / most if most else 1)
            count = int(np.ceil(weight * len(part.rows)))
            order = np.random.default_rng([seed, index]).permutation(part.rows)
            drawn.append(order.take(np.arange(epoch * count, (epoch + 1) * count), mode="wrap"))
        return np.sort(np.concatenate(drawn))


def kind_of(examples: Sequence[Example]) -> str:
    example = examples[0]
    if not example.captions:
        return "taught"
    if sum(one.teacher is None for one in examples) * 2 > len(examples):
        return "people"
    return "retrieved" if all((one.teacher or "").startswith(POOL) for one in examples) else "labelled"


def mix(sources: Sequence[Source]) -> Mixture:
    """No photo that any source holds out is trained on, nor a group of sentences about one."""
    photos = [source for source in sources if source.dataset.format != SENTENCES]
    if not photos:
        raise EdgecapError("sentences alone cannot teach what photos look like; add a captioned data set")
    mixture = _mix_photos(photos)
    if unpictured := [source for source in sources if source.dataset.format == SENTENCES]:
        examples = (example for source in photos for example in source.dataset.split("all"))
        pictured = {_plain(text) for one in examples if one.teacher is None for text in one.captions}
        others = (one for source in photos[1:] for one in source.dataset.val + source.dataset.test)
        scored = [*mixture.val, *mixture.first.test, *(one for one in others if one.teacher is None)]
        for source in unpictured:
            mixture = _with_sentences(mixture, source, pictured, scored)
    return mixture


def _with_sentences(
    mixture: Mixture, source: Source, pictured: set[str], scored: Sequence[Example]
) -> Mixture:
    """A group is about a photo at hand if half of it is `pictured`, or it has half of a `scored` photo's captions.

    Less may be a stock sentence, by chance.
    """
    data, owners = source.dataset, defaultdict(list)
    for row, example in enumerate(scored):
        for text in example.captions:
            owners[_plain(text)].append(row)

    def is_new(texts: list[str]) -> bool:
        shared = Counter(row for text in set(texts) for row in owners.get(text, ()))
        leaks = any(2 * count >= len(scored[row].captions) for row, count in shared.items())
        return not leaks and 2 * sum(text in pictured for text in texts) < len(texts)

    kept = [
        group
        for group in data.train
        if len(group.captions) >= SMALLEST_GROUP and is_new([_plain(text) for text in group.captions])
    ]
    if not kept:
        raise EdgecapError(
            f"{data.source} has no group of {SMALLEST_GROUP} sentences or more about a scene that the photos lack; "
            'give JSON lines such as {"captions": ["A dog runs.", "A dog on a lawn.", "A running dog."]}'
        )
    if dropped := len(data.train) - len(kept):
        log.info(
            "Left out %d groups of %s, which have under %d sentences or describe another source's photos",
            *(dropped, data.source, SMALLEST_GROUP),
        )
    train = mixture.train + tuple(kept[: source.limit])
    part = Part(data.source.name, SENTENCES, source.weight, range(len(mixture.train), len(train)))
    return replace(mixture, train=train, parts=(*mixture.parts, part), sentences=(*mixture.sentences, data))


def _plain(text: str) -> str:
    return "".join(filter(str.isalnum, text.lower()))


def _mix_photos(sources: Sequence[Source]) -> Mixture:
    datasets = [sources[0].dataset.for_training(), *(_later(source.dataset) for source in sources[1:])]
    held = set(identities([e for data in datasets for e in data.val + data.test])) if sources[1:] else set()
    train: list[Example] = []
    parts = []
    for source, data in zip(sources, datasets, strict=True):
        kept = chosen = list(data.train[: source.limit])
        if held:
            kept = [one for one, identity in zip(kept, identities(kept), strict=True) if identity not in held]
        if not kept:
            raise EdgecapError(f"every photo of {data.source} is held out by another source; leave it out")
        if leaked := len(chosen) - len(kept):
            log.info("Left out %d photos of %s, which another source holds out", leaked, data.source)
        rows = range(len(train), len(train) + len(kept))
        parts.append(Part(data.source.name, kind_of(kept), source.weight, rows))
        train += kept
    held_out = tuple(example for data in datasets[1:] for example in data.val)
    return Mixture(tuple(train), tuple(parts), datasets[0].val, held_out, datasets[0])


def _later(dataset: Dataset) -> Dataset:
    """Scores against a model's captions are worth little, so nearly all such photos are trained on."""
    everything = dataset.split("all")
    if (dataset.val or dataset.test) and (kind_of(everything) == "people" or not dataset.seeded):
        return dataset.for_training()
    out = [identity < HELD_OUT for identity in identities(everything)]
    out = [False] * len(out) if all(out) else out
    train, val = (
        tuple(e for e, o in zip(everything, out, strict=True) if o == side) for side in (False, True)
    )
    return replace(dataset, train=train, val=val, test=())
