"""From a model's answer to a caption worth learning, or to nothing."""

import re

MIN_WORDS, MAX_WORDS = 2, 30
LONGEST_ANSWER = 2000  # characters that are looked at

_QUOTES = str.maketrans("“”", '""')
_PICTURE = r"(?:image|picture|photo|photograph|scene|frame|shot)"
_LEAD_IN = re.compile(
    rf"""(?:sure|certainly|okay|of\ course)[,.!]\s*
    | (?:here(?:'s|\ is)\ [^:.]*caption[^:.]*|(?:short\ )?caption|answer|assistant):\s*
    | in\ (?:this|the)\ {_PICTURE},?\ (?:(?:i|we|you)\ can\ see\ |there\ (?:is|are)\ )?
    | (?:this|the)\ {_PICTURE}\ (?:shows|depicts|features|displays|captures|contains|is\ of)\ (?!that\b)
    | (?:this|it|here)\ is\ (?=an?\ )
    | (?:an?\ )?(?:image|picture|photo|photograph)\ (?:of|shows)\ """,
    re.IGNORECASE | re.VERBOSE,
)
# Talk about the picture, the task or the speaker, where a caption would talk about what is there.
_CHATTY = re.compile(
    rf"""\b(?:(?:this|the)\ (?:image|photo|photograph|picture)\b(?!\ (?:frame|of))|this\ {_PICTURE}
    | i|i'm|i've|my|we|our|you|your|sorry|unfortunately|caption|as\ an\ ai)\b(?!-)
    | [?\#*<>{{}}\[\]|@] | https?: | www\.""",
    re.IGNORECASE | re.VERBOSE,
)
_SENTENCE_END = re.compile(r"""(?<!\b[A-Z])(?<!\b(?:Mr|Ms|Dr|St|Mt|vs))(?<!\bMrs)[.!]"?(?=\s|$)""")
_DANGLING = frozenset(
    {"a", "an", "the", "and", "or", "but", "of", "with", "to", "at", "its", "their", "is", "are"}
    | {"mr", "mrs", "dr", "mt"}
)


def caption(answer: str) -> str | None:
    """The first sentence without its lead-in; None if it is cut off, repeats itself or chats."""
    text = answer[:LONGEST_ANSWER].replace("’", "'").replace("**", "").translate(_QUOTES).strip()
    while lead_in := _LEAD_IN.match(text):
        text = text[lead_in.end() :].lstrip()
    text = " ".join(text.partition("\n")[0].split())
    if quoted := re.fullmatch(r'"([^"]*)"?\.?', text):
        return caption(quoted[1])
    if end := _SENTENCE_END.search(text):
        text = text[: end.end()]
    words = re.findall(r"[\w']+", text.lower())
    if not MIN_WORDS <= len(words) <= MAX_WORDS or _is_cut_off(text, words) or _repeats(words):
        return None
    if _CHATTY.search(re.sub(r'"[^"]*"', "", text)) or not text.isprintable():  # a sign may say anything
        return None
    return text[0].upper() + text[1:]


def _is_cut_off(text: str, words: list[str]) -> bool:
    return (
        words[-1] in _DANGLING or text.endswith((",", ":", ";", "-", "…", "..")) or text.count('"') % 2 == 1
    )


def _repeats(words: list[str]) -> bool:
    """Three words that come twice, a word three times running, or an ending like "a cat and a cat"."""
    triples = list(zip(words, words[1:], words[2:], strict=False))
    echo = re.search(r"\b(an? \w+) (?:and |with )?\1$|\b(\w+) \2 \2\b", " ".join(words))
    return len(set(triples)) < len(triples) or echo is not None
