"""Who may call: the Host, the Origin and the token of every request are checked before anything else."""

import base64
import hmac
import ipaddress
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from urllib.parse import urlsplit

from runtime.errors import EdgecapError
from runtime.serve.limits import Refusal

TOKEN_VARIABLE = "EDGECAP_TOKEN"
OPEN_PATH = "/health"  # supervisors probe it with no token, and it tells nothing


def is_loopback(host: str) -> bool:
    with suppress(ValueError):
        return ipaddress.ip_address(host).is_loopback
    return host == "localhost"


@dataclass(frozen=True)
class Access:
    """`address` is the one listened on, and `hosts` the names by which a proxy or a network reaches it."""

    address: str = "127.0.0.1"
    token: str = field(default="", repr=False)
    hosts: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if not self.token and (self.hosts or not is_loopback(self.address)):
            opening = "the config file's hosts let" if self.hosts else f"listening on {self.address} lets"
            raise EdgecapError(f"{opening} other machines in; set {TOKEN_VARIABLE} to a long random text")

    def check(self, path: str, headers: Mapping[bytes, bytes]) -> None:
        host, origin = headers.get(b"host", b"").decode("latin-1").lower(), headers.get(b"origin")
        if not _is_ours(host, self.address, self.hosts):
            raise Refusal(
                403, "this Host is not the server's; use localhost, or add it to the config's hosts"
            )
        if origin is not None and not self._is_own_page(origin.decode("latin-1").lower(), host):
            raise Refusal(403, "a page of another Origin may not call this server")
        if self.token and path != OPEN_PATH and not self._has_token(headers.get(b"authorization", b"")):
            # A browser answers the Basic challenge with its own password box.
            scheme = "Bearer" if path.startswith(("/v1/", "/api/")) else "Basic"
            raise Refusal(
                401,
                f"the token is missing or wrong; send the server's {TOKEN_VARIABLE} as a bearer token",
                {"WWW-Authenticate": f'{scheme} realm="edgecap"'},
            )

    def _is_own_page(self, origin: str, host: str) -> bool:
        # A proxy may have replaced the Host that the browser sent.
        return origin.partition("://")[2] in (host or None, *map(str.lower, self.hosts))

    def _has_token(self, authorization: bytes) -> bool:
        scheme, _, credentials = authorization.partition(b" ")
        given = credentials.strip()
        if scheme.lower() == b"basic":
            try:
                given = base64.b64decode(given).partition(b":")[2]
            except ValueError:
                return False
        elif scheme.lower() != b"bearer":
            return False
        return hmac.compare_digest(given, self.token.encode(errors="surrogateescape"))


@lru_cache(maxsize=16)
def _is_ours(host: str, address: str, hosts: tuple[str, ...]) -> bool:
    """A web page that points its own name at this machine still sends that name."""
    if not (hosts or is_loopback(address)):
        return True  # a network has names for it that it cannot know, and such a page has no token
    try:
        name = urlsplit(f"//{host}").hostname or ""
    except ValueError:
        return False
    return is_loopback(name) or name in (address, *map(str.lower, hosts))
