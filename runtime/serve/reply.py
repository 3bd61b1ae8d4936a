"""A JSON reply."""

import msgspec
from starlette.responses import Response


class Json(Response):
    """Starlette's own builds an encoder for every reply."""

    media_type = "application/json"

    def render(self, content: object) -> bytes:
        return msgspec.json.encode(content)
