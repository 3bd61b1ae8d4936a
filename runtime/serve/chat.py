"""What OpenAI's and Ollama's routes share: the images of a conversation, and the text of the answer."""

import base64
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from runtime.result import Caption
from runtime.serve.limits import MAX_IMAGES, Refusal

# After the colon of a model's name: unsure captions without their mark, or left out.
PLAIN, SURE = "plain", "sure"

_DATA_URL = re.compile(rb"data:[^,]{0,200};base64,", re.IGNORECASE)
_URL_SAFE = bytes.maketrans(b"-_", b"+/")


def record(caption: Caption) -> dict[str, object]:
    return {"caption": caption.text, "confidence": round(caption.confidence, 4), "unsure": caption.unsure}


def refuse_structure(tools: object, schema: object) -> None:
    if tools:
        raise Refusal(400, "this model only captions images, and cannot call tools; send no tools")
    if schema:
        raise Refusal(400, "this model writes plain captions, not JSON; ask for no format or schema")


def latest_images(messages: Iterable[tuple[str, Sequence[str]]]) -> list[bytes]:
    """Decode the images of the last turn that has any. A message is its role and its inline images."""
    turn: list[str] = []
    answered = False
    for role, images in messages:
        if role == "assistant":
            answered = True
        elif images:
            if answered:
                turn, answered = [], False
            turn += images
    if not turn:
        raise Refusal(400, "the request has no image; this model captions images, and follows no prompt")
    if len(turn) > MAX_IMAGES:
        raise Refusal(413, f"{len(turn)} images is above the limit of {MAX_IMAGES} in a request; send fewer")
    return [_decode(image) for image in turn]


def _decode(image: str) -> bytes:
    encoded = image.encode()
    if prefix := _DATA_URL.match(encoded):
        encoded = encoded[prefix.end() :]
    encoded = encoded.translate(_URL_SAFE, delete=b" \t\r\n")
    try:
        return base64.b64decode(encoded + b"=" * (-len(encoded) % 4), validate=True)
    except ValueError:
        raise Refusal(
            400, "send each image inline, in base64; the server fetches no address and opens no path"
        ) from None


@dataclass(frozen=True)
class Answer:
    """A line for each image. Its tokens are its words, each with the space or line break before it."""

    tokens: list[str]
    finish: str  # "stop", or "length" if the token limit cut it

    @classmethod
    def of(cls, captions: Sequence[Caption], model: str, limit: int | None, stops: Iterable[str]) -> "Answer":
        """`model` is the name that the client asked for; a `limit` under 1 is none."""
        tag = model.partition(":")[2]
        lines = [caption.text if tag == PLAIN else caption.marked for caption in captions]
        if tag == SURE:
            lines = list(dict.fromkeys(caption.text for caption in captions if not caption.unsure))
        text = "\n".join(lines)
        text = text[: min((text.index(stop) for stop in stops if stop and stop in text), default=None)]
        tokens = re.findall(r"\s*\S+", text)
        if limit is not None and 0 < limit < len(tokens):
            return cls(tokens[:limit], "length")
        return cls(tokens, "stop")

    @property
    def text(self) -> str:
        return "".join(self.tokens)


@dataclass(frozen=True)
class ServedModel:
    """The one model, which answers to any name."""

    name: str
    digest: str
    precision: str
    size: int  # bytes
    loaded: int  # Unix time

    @property
    def tagged(self) -> list[str]:
        return [f"{self.name}:{PLAIN}", f"{self.name}:{SURE}"]
