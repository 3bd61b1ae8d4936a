"""Keeping the password of an address out of messages, and away from other hosts."""

import ipaddress
import re
from contextlib import suppress
from urllib.parse import urlsplit

MISTYPED = r"in a password, write / \ ? # [ ] as %2F %5C %3F %23 %5B %5D, and after the host, @ as %40"

_LOGIN = re.compile(r"(://|:).*@", re.DOTALL)
_SETTING = re.compile(
    r"(\?|(?:pass\w*|pwd?|token|key|secret|auth\w*|headers)\s*=).*", re.DOTALL | re.IGNORECASE
)


def redact(text: str) -> str:
    """Hide whatever may be a password, also in an address that is mistyped."""
    login, setting = _LOGIN.search(text), _SETTING.search(text)
    if login and setting and setting.start() < login.end():  # a ? in a login, or an @ in a query
        return text[: min(login.end(1), setting.end(1))] + "***"
    return _SETTING.sub(r"\1***", _LOGIN.sub(r"\1***@", text, count=1))


def is_mistyped(address: str) -> bool:
    """Whether opening it could send part of a password to the wrong host.

    A host ends at the first `/ ? #`, so `rtsp://admin:123/x@cam` is port 123 of a host named `admin`.
    """
    login = address.partition("://")[2].rpartition("@")[0]
    try:
        parts = urlsplit(address)
        parts.port  # noqa: B018
    except ValueError:
        return True
    if ":" in login and "\\" in login:  # some libraries end the host there too
        return True
    with suppress(ValueError):
        ipaddress.ip_address(parts.hostname or "")
        return False  # no user has such a name, so a later @ belongs to the path or the query
    return ":" in login and any(mark in login for mark in "/?#")
