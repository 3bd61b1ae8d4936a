"""The config file: cameras, and where their events go. `${NAME}` in any text comes from the environment."""

import hashlib
import os
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any
from urllib.parse import quote

import msgspec
from msgspec import Meta, field
from urllib3.exceptions import LocationParseError
from urllib3.util import parse_url

from runtime.camera.address import MISTYPED, is_mistyped
from runtime.camera.options import WatchOptions
from runtime.errors import EdgecapError

_VARIABLE = re.compile(r"\$(\$?)\{(\w+)\}")
_HOST, _IPV6 = r"[\w-]{1,63}(\.[\w-]{1,63})*\.?", r"[0-9A-Fa-f.]*(:[0-9A-Fa-f.]*){2,}"


class Table(msgspec.Struct, forbid_unknown_fields=True):
    def __repr__(self) -> str:
        return f"{type(self).__name__}(...)"  # its fields hold passwords


class CameraConfig(Table):
    name: Annotated[str, Meta(min_length=1, max_length=200)]
    source: Annotated[str, Meta(min_length=1)] | int
    id: str = ""  # in topics and paths
    every: float = 1.0
    hold: float = 3.0  # a few looks, so that one odd frame is no event
    unsure_below: float | None = WatchOptions.unsure_below
    timeout: float = WatchOptions.timeout

    def __post_init__(self) -> None:
        self.id = self.id or _slug(self.name)
        _require(r"[\w-]+", [self.id], "id may have only ASCII letters, digits, _ and -")
        try:
            self.watch_options()
        except EdgecapError as error:
            raise ValueError(error) from None  # msgspec adds the place to this kind

    def watch_options(self) -> WatchOptions:
        return WatchOptions(
            every=self.every, hold=self.hold, unsure_below=self.unsure_below, timeout=self.timeout, wait=True
        )


class MqttConfig(Table):
    host: str
    port: Annotated[int, Meta(ge=1, le=65535)] | None = None
    username: str | None = None
    password: str | None = None
    tls: bool = False
    ca_file: str | None = None
    topic: str = "edgecap"
    discovery: bool = True
    discovery_prefix: str = "homeassistant"

    def __post_init__(self) -> None:
        _require(f"{_HOST}|{_IPV6}", [self.host], "host is a name or an IP address, with no mqtt:// or port")
        topics = [self.topic, self.discovery_prefix]
        _require(r"[\w-]+(/[\w-]+)*", topics, "a topic may have only ASCII letters, digits, _, - and inner /")
        if self.password and not self.username:
            raise ValueError("a password needs a username")


class WebhookConfig(Table):
    url: str
    headers: dict[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        try:
            parts = parse_url(self.url)
        except LocationParseError:
            parts = None  # its message repeats the address
        if not (parts and parts.scheme in ("http", "https") and parts.host) or is_mistyped(self.url):
            raise ValueError(f"url must be an http:// or https:// address; {MISTYPED}")
        _require(r"[\w-]+", self.headers, "a header's name may have only ASCII letters, digits, _ and -")
        _require(r"[ -~]*", self.headers.values(), "a header's value must be one line of ASCII")


class Config(Table):
    cameras: list[CameraConfig] = field(default_factory=list, name="camera")
    mqtt: MqttConfig | None = None
    webhook: WebhookConfig | None = None
    hosts: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        _require(_HOST, self.hosts, "hosts are names or IPv4 addresses, with no http:// or port")
        for shared, count in Counter(camera.id for camera in self.cameras).items():
            if count > 1:
                raise ValueError(f"{count} cameras have the id {shared}; give each its own name or id")


def load_config(path: Path) -> Config:
    """No error repeats a value of the file, which may be a password."""
    try:
        content = msgspec.toml.decode(path.read_text(encoding="utf-8-sig"))
        if not content:
            raise EdgecapError("it has no settings; add a [[camera]], or leave out --config")
        return msgspec.convert(_expanded(content), Config, strict=False)
    except UnicodeError:
        raise EdgecapError(f"{path} is not UTF-8 text; save it as that") from None
    except (msgspec.ValidationError, EdgecapError) as error:
        raise EdgecapError(f"{path}: {str(error).replace('`$.', '`')}") from None
    except (msgspec.DecodeError, RecursionError, ValueError) as error:
        raise EdgecapError(f"{path} is not valid TOML: {error}") from None


def _require(pattern: str, texts: Iterable[str], rule: str) -> None:
    if not all(re.fullmatch(pattern, text, re.ASCII) for text in texts):
        raise ValueError(rule)


def _expanded(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _expanded(one) for key, one in value.items()}
    if isinstance(value, list):
        return [_expanded(one) for one in value]
    return _VARIABLE.sub(_variable, value) if isinstance(value, str) else value


def _variable(match: re.Match[str]) -> str:
    escaped, name = match.groups()
    if escaped:
        return match[0][1:]
    if name not in os.environ:
        raise EdgecapError(f"the environment has no {name}; set it, or write $${{{name}}} for that very text")
    value = os.environ[name].strip("\r\n")  # as a file of secrets may end it
    before, after = match.string[: match.start()], match.string[match.end() :]
    # A password's own / @ & or # would otherwise end its part of the address.
    if "://" in before and ("?" in before or re.match(r"[^/]*@", after)):
        return quote(value, safe=":", errors="surrogateescape")
    return value


def _slug(name: str) -> str:
    """Home Assistant takes only ASCII in an id, so a name in another script gets a hash."""
    letters = [
        one for one in unicodedata.normalize("NFKD", name.casefold()) if not unicodedata.combining(one)
    ]
    words = re.findall(r"[a-z0-9]+", "".join(letters))
    if not words or any(one.isalpha() and not one.isascii() for one in letters):
        words.append(hashlib.sha256(name.encode(errors="surrogateescape")).hexdigest()[:8])
    return "_".join(words)
