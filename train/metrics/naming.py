"""Whether a caption names what its references agree on, and no person that they lack.

The word lists are English. In other languages every word counts as a name.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from functools import lru_cache

from train.metrics.tokenizer import tokenize

PERSON = "person"
_PEOPLE = frozenset(
    """person people man men woman women boy girl child children kid baby babies toddler guy lady ladies couple
    family crowd player rider skier surfer skateboarder snowboarder cyclist biker adult teenager teen someone worker
    chef batter catcher pitcher umpire officer soldier student male female friend pedestrian passenger""".split()  # noqa: SIM905
)
_NO_NAMES = frozenset(
    """a an the and or of in on at to from by with for into onto over under through across along up down out off near
    next behind beside while as is are has have 's it its his her their that this there some several many few other
    one two three four group bunch top front side middle inside outside around together very large small big little
    young old tall long black white red blue green yellow brown orange pink purple gray grey wooden colorful close
    view picture photo image shot background area day sits stands parked filled covered full""".split()  # noqa: SIM905
)
_THINGS = frozenset("building painting ceiling clothing drawing ring wing swing string".split())  # noqa: SIM905
AGREEMENT = 0.5  # the share of references that make a name one that they agree on


@lru_cache(maxsize=1 << 16)
def name_of(word: str) -> str | None:
    """The singular of a word that may name a thing, with one name for all people."""
    singular = word.removesuffix("s") if len(word) > 3 and not word.endswith("ss") else word
    if word in _PEOPLE or singular in _PEOPLE:
        return PERSON
    return None if word in _NO_NAMES or (word.endswith("ing") and word not in _THINGS) else singular


def names_in(words: Iterable[str]) -> set[str]:
    return {name for word in words if (name := name_of(word))}


class ReferenceNames:
    """What one image's references name."""

    def __init__(self, references: Sequence[Sequence[str]]) -> None:
        counts = Counter(name for words in references for name in names_in(words))
        most = max(counts.values(), default=0)
        self.main = {name for name, count in counts.items() if count == most}
        enough = min(AGREEMENT * len(references), most)
        self.agreed = {name for name, count in counts.items() if count >= enough}
        self.has_person = counts[PERSON] > len(references) // 8

    def invents_person(self, names: set[str]) -> bool:
        return PERSON in names and not self.has_person

    def share_named(self, names: set[str]) -> float:
        return len(self.agreed & names) / max(len(self.agreed), 1)


def names_subject(caption: str, references: Sequence[str]) -> bool:
    """Whether it has a name that the most references have, and invents no person."""
    subject, names = ReferenceNames([tokenize(text) for text in references]), names_in(tokenize(caption))
    return not subject.invents_person(names) and bool(subject.main & names)
