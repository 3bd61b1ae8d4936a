"""The words on which several pictures' captions agree."""

import re
from collections import Counter
from collections.abc import Sequence

FEWEST = 4  # pictures with a caption; fewer cannot outvote another
SHARE = 1 / 3  # of the pictures, which must use a word for it to be believed

_FUNCTION_WORDS = frozenset(
    re.findall(
        r"\w+",
        "a an the is are be been has have it its their his her there that this some and or of with in on at to "
        "from by for into onto as while through down up over near next along across front seen shown s",
    )
)


def believed(voters: Sequence[list[str]], share: float = SHARE) -> set[str]:
    """The stems that this share of the pictures use. `voters` has each picture's captions."""
    votes = Counter(word for captions in voters for word in stems(" ".join(captions)))
    return {word for word, count in votes.items() if count >= share * len(voters)}


def stems(text: str) -> set[str]:
    """Of the words that say what is there, without "a blurry photo of"."""
    subject = re.sub(r"^(?:\S+ ){0,6}?(?:photo|photograph|image|picture|shot) of ", "", text.lower())
    words = set(re.findall(r"\w+", subject)) - _FUNCTION_WORDS
    return {re.sub(r"(?<=\w{3})(?:ing|ed|es|s|e)$", "", word) for word in words}
