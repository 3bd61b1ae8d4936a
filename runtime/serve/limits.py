"""The server's limits, and the refusal that a request gets. `docs/serve.md` states each figure."""

from collections.abc import Mapping

from runtime.errors import EdgecapError
from runtime.serve.reply import Json

MEGABYTE = 10**6

MAX_CONNECTIONS = 512  # twice the queue, and half of the 1,024 open files that a process usually may have
MAX_PIPELINED = 16  # requests that wait behind another on one connection
MAX_HEAD = 64_000  # bytes of a request's line and headers
MAX_BODY = 50 * MEGABYTE
MAX_JSON_VALUES = 100_000
MAX_IMAGES = 32  # in one request
MAX_QUEUED_IMAGES = 256  # in all the requests in hand
MAX_QUEUED_BYTES = 200 * MEGABYTE
PATIENCE = 60  # seconds for a request's headers to arrive, and as many for its body


class Refusal(EdgecapError):
    """A request that will not be served. The message goes to the client, and to no log."""

    def __init__(self, status: int, message: str, headers: Mapping[str, str] | None = None) -> None:
        super().__init__(message)
        self.status, self.headers = status, headers

    def response(self, path: str) -> Json:
        """The error in the shape that this path's clients read."""
        error: object = str(self)
        if path.startswith("/v1/"):
            kind = "invalid_request_error" if self.status < 500 else "server_error"
            error = {"message": error, "type": kind, "param": None, "code": None}
        return Json({"error": error}, self.status, self.headers)


def busy(cause: str) -> Refusal:
    return Refusal(503, f"{cause}; try again shortly", {"Retry-After": "1"})
