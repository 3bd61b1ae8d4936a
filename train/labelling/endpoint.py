"""A model behind an OpenAI-compatible endpoint. This is the only teacher that photos leave the machine for."""

import base64
import io
import json
import os
import random
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import urllib3
from PIL import Image
from urllib3.exceptions import HTTPError, InvalidHeader, LocationParseError, SSLError

from runtime.camera.address import is_mistyped
from runtime.errors import EdgecapError, ImageError
from runtime.images import upright

KEY_VARIABLE = "EDGECAP_TEACHER_KEY"
PROMPT = (
    "Describe what is in this photo in one plain sentence of at most 15 words, "
    "with no introduction and no guesses."
)
LONGEST_SIDE = 768
MAX_TOKENS = 1024  # room for a model that reasons first
MAX_REPLY_BYTES = 1 << 20
ATTEMPTS = 6
FIRST_PAUSE, LONGEST_PAUSE = 1.0, 600.0  # seconds


class _Refused(Exception):
    """The endpoint will not take this request. The picture may be the cause."""


class _Unavailable(Exception):
    """A failure that may pass. `pause` is the seconds for which the endpoint asks to be left alone."""

    def __init__(self, cause: str, pause: float | None = None) -> None:
        super().__init__(cause)
        self.pause = pause


class Endpoint:
    """Asks for one photo's caption a request. Threads may share it.

    Args:
        address: The API's base, such as `http://localhost:11434/v1`. No other host is contacted.
        model: The model's name at that endpoint.
        prompt: What to ask about each photo.
        timeout: The seconds that one reply may take.
    """

    batch_size = 1

    def __init__(self, address: str, model: str, prompt: str | None = None, timeout: float = 120) -> None:
        url = _parsed(address)
        self.name, self._prompt, self._timeout = model, prompt or PROMPT, timeout
        self._host, self._key = url.netloc, _key(url.host)
        base = (url.path or "").rstrip("/").removesuffix("/chat/completions") or "/v1"
        self._url = url._replace(path=f"{base}/chat/completions").url
        self._headers = {"Authorization": f"Bearer {self._key}"} if self._key else {}
        self._connections = urllib3.PoolManager(maxsize=64, retries=False)
        self._settings: dict[str, int] = {"max_tokens": MAX_TOKENS, "temperature": 0}
        self._answered = threading.Event()
        self._paused_until = 0.0  # shared, because a rate limit holds for every thread

    def captions(self, photos: Sequence[Path]) -> list[list[str]]:
        return [self._caption(upright(photo, LONGEST_SIDE)) for photo in photos]

    def _caption(self, image: Image.Image) -> list[str]:
        try:
            return self._ask(_data_url(image))
        except (_Refused, _Unavailable) as error:
            # One photo must not end the job, nor a broken endpoint be sent every photo.
            if (isinstance(error, _Refused) and self._answered.is_set()) or self._takes_pictures():
                raise ImageError(f"{self._host} {error}") from None
            remedy = (
                f"check that {self.name} is a model of its that reads images"
                if isinstance(error, _Refused)
                else "check that it is running, then run the same command to go on"
            )
            raise EdgecapError(f"{self._host} {error}; {remedy}") from None

    def _takes_pictures(self) -> bool:
        with suppress(_Refused, _Unavailable):
            self._post(_data_url(Image.new("RGB", (224, 224), "grey")))
            return True
        return False

    def _ask(self, picture: str) -> list[str]:
        for attempt in range(ATTEMPTS - 1):
            try:
                return self._post(picture)
            except _Unavailable as error:
                if error.pause is None:
                    time.sleep(FIRST_PAUSE * 2**attempt * random.uniform(0.75, 1.25))
                elif error.pause > LONGEST_PAUSE:
                    raise EdgecapError(
                        f"{self._host} {error}, and asks for a pause of {error.pause / 60:.0f} minutes; "
                        "then run the same command to go on"
                    ) from None
                else:
                    self._paused_until = max(self._paused_until, time.monotonic() + error.pause)
        return self._post(picture)

    def _post(self, picture: str) -> list[str]:
        while (left := self._paused_until - time.monotonic()) > 0:
            time.sleep(left)
        content = [
            {"type": "text", "text": self._prompt},
            {"type": "image_url", "image_url": {"url": picture}},
        ]
        settings = self._settings
        request = {"model": self.name, "messages": [{"role": "user", "content": content}], **settings}
        status, retry_after, body = self._exchange(request)
        if status == 200:
            return self._answer(body)
        if status in (401, 403):  # their text often quotes a part of the key
            remedy = "check the key in" if self._key else "put its key in"
            raise EdgecapError(f"{self._host} refused access (HTTP {status}); {remedy} {KEY_VARIABLE}")
        if 300 <= status < 400:
            raise EdgecapError(
                f"{self._host} redirects (HTTP {status}), and photos go only to the address that you name; "
                "give --teacher the final address"
            )
        if status == 400 and "max_tokens" in settings and b"max_completion_tokens" in body:
            self._settings = {"max_completion_tokens": 4 * MAX_TOKENS}  # OpenAI's reasoning models
            return self._post(picture)
        cause = f"answered HTTP {status} ({self._excerpt(body)})"
        if status in (408, 409, 429) or status >= 500:
            raise _Unavailable(cause, _seconds(retry_after))
        if status in (400, 413, 415, 422):
            raise _Refused(cause)
        raise EdgecapError(
            f"{self._host} {cause}; check the address, which usually ends in /v1, and the model"
        )

    def _exchange(self, request: dict[str, Any]) -> tuple[int, str | None, bytes]:
        deadline, body = time.monotonic() + self._timeout, b""
        try:
            with self._connections.request(
                "POST",
                self._url,
                json=request,
                headers=self._headers,
                timeout=urllib3.Timeout(total=self._timeout),
                redirect=False,
                preload_content=False,
            ) as response:
                # A socket's timeout starts again at every byte, and busy services send spaces.
                while piece := response.read1(1 << 16):
                    body += piece
                    if len(body) > MAX_REPLY_BYTES:
                        raise _Unavailable("sent a reply of over 1 MB")
                    if time.monotonic() > deadline:
                        raise TimeoutError
                return response.status, response.headers.get("Retry-After"), body
        except SSLError as error:
            raise EdgecapError(
                f"no secure connection to {self._host} ({error}); check https:// and its certificate"
            ) from None
        except (HTTPError, OSError) as error:
            if time.monotonic() >= deadline:
                raise _Unavailable(f"did not answer within --timeout {self._timeout:g}") from None
            cause = getattr(error.__cause__, "strerror", None) or "the connection broke"
            raise _Unavailable(f"could not be reached ({cause})") from None

    def _answer(self, body: bytes) -> list[str]:
        try:
            choice = json.loads(body)["choices"][0]
            text = choice["message"].get("content") or ""
            if isinstance(text, list):
                text = "".join(part.get("text", "") for part in text)
            text = text.rpartition("</think>")[2].strip()
        except (ValueError, LookupError, TypeError, AttributeError):
            raise _Unavailable(f"sent no chat completion ({self._excerpt(body)})") from None
        self._answered.set()
        unfinished = choice.get("finish_reason") in ("length", "content_filter")
        # Servers with no accounts take any short word as a key, and such a word may be in a caption.
        quotes_key = len(self._key) >= 8 and self._key in text
        return [] if unfinished or quotes_key or not text else [text]

    def _excerpt(self, body: bytes) -> str:
        """The endpoint's own message, on one line and without the key."""
        text = body.decode(errors="replace")
        with suppress(ValueError, LookupError, TypeError):
            error = json.loads(text)["error"]
            text = str(error["message"] if isinstance(error, dict) else error)
        words = "".join(letter if letter.isprintable() else " " for letter in text).split()
        if self._key:  # a masked or escaped key still shows one of its ends
            words = ["[key]" if self._key[:6] in word or self._key[-6:] in word else word for word in words]
        return " ".join(words)[:200] or "no message"


def _parsed(address: str) -> urllib3.util.Url:
    """The messages do not repeat the address, which may hold a key."""
    try:
        url = urllib3.util.parse_url(address)
    except LocationParseError:
        url = urllib3.util.Url()
    if not url.host:
        raise EdgecapError("the teacher's address is malformed; write it as http://HOST:PORT/v1")
    if url.auth or url.query or url.fragment or is_mistyped(address):
        raise EdgecapError(
            f"the teacher's address may have no password or query; put a key in {KEY_VARIABLE}"
        )
    return url


def _key(host: str | None) -> str:
    """OpenAI's own variable is set in many shells, so it goes to no other host."""
    key = (
        os.environ.get(KEY_VARIABLE) or (host == "api.openai.com" and os.environ.get("OPENAI_API_KEY")) or ""
    )
    key = key.strip()
    if not all("!" <= letter <= "~" for letter in key):
        raise EdgecapError(f"the key has a space or a character that is not ASCII; set {KEY_VARIABLE} again")
    return key


def _seconds(retry_after: str | None) -> float | None:
    with suppress(InvalidHeader):
        return urllib3.Retry().parse_retry_after(retry_after or "") or None
    return None


def _data_url(image: Image.Image) -> str:
    """A small JPEG of the pixels alone: no place, date, comment or name."""
    image.thumbnail((LONGEST_SIDE, LONGEST_SIDE))
    image.info = {}
    image.save(file := io.BytesIO(), "JPEG", quality=90)
    return f"data:image/jpeg;base64,{base64.b64encode(file.getvalue()).decode()}"
