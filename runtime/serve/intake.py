"""From a request to its captions: a place in the queue, the body within its limits, then the batcher."""

import logging
from collections.abc import AsyncGenerator, Mapping, Sequence
from typing import TypeVar

import msgspec
from starlette.datastructures import UploadFile
from starlette.formparsers import MultiPartException, MultiPartParser
from starlette.requests import ClientDisconnect, Request

from runtime.errors import EdgecapError, ImageError
from runtime.result import Caption
from runtime.serve import limits
from runtime.serve.batcher import Batcher
from runtime.serve.limits import MEGABYTE, Refusal

log = logging.getLogger("edgecap")
Shape = TypeVar("Shape")


class Intake:
    """Counts what the requests in hand hold, which bounds both memory and waiting."""

    def __init__(self, batcher: Batcher) -> None:
        self.batcher = batcher
        self.images = self.bytes = 0

    def admit(self, request: Request) -> "Ticket":
        """Use as `with intake.admit(request) as ticket`. A full queue refuses before the body is read."""
        return Ticket(self, request)


class Ticket:
    """One request's share of the queue."""

    def __init__(self, intake: Intake, request: Request) -> None:
        self._intake, self._request = intake, request
        self._headers: Mapping[bytes, bytes] = dict(request.scope["headers"])
        self._images = self._bytes = self._received = 0
        self._whole = False

    def __enter__(self) -> "Ticket":
        self._hold(1, int(self._headers.get(b"content-length", 0)))
        return self

    def __exit__(self, *_: object) -> None:
        self._hold(0, 0)

    def _hold(self, images: int, size: int) -> None:
        if size > limits.MAX_BODY:
            raise Refusal(413, f"the body is above the limit of {limits.MAX_BODY // MEGABYTE} MB; send less")
        intake = self._intake
        all_images, all_bytes = intake.images + images - self._images, intake.bytes + size - self._bytes
        if all_images > limits.MAX_QUEUED_IMAGES or all_bytes > limits.MAX_QUEUED_BYTES:
            raise limits.busy("the queue is full")
        intake.images, intake.bytes, self._images, self._bytes = all_images, all_bytes, images, size

    async def _chunk(self) -> bytes:
        """The connection ends a body that takes too long."""
        message = await self._request.receive()
        if message["type"] == "http.disconnect":
            raise ClientDisconnect
        self._received, self._whole = self._received + len(message["body"]), not message["more_body"]
        if self._received > self._bytes:  # a chunked body declares no length
            self._hold(self._images, self._received)
        return message["body"]

    async def _chunks(self) -> AsyncGenerator[bytes, None]:
        while not self._whole:
            yield await self._chunk()

    async def body(self) -> bytes:
        chunks = []
        while not self._whole:
            chunks.append(await self._chunk())
        return b"".join(chunks)

    async def json(self, shape: type[Shape]) -> Shape:
        body = await self.body()
        # Millions of tiny values would take many times their bytes in memory.
        if body.count(b",") > limits.MAX_JSON_VALUES:
            raise Refusal(413, f"the body has more than {limits.MAX_JSON_VALUES:,} values; send less")
        try:
            return msgspec.json.decode(body, type=shape)
        except (msgspec.MsgspecError, UnicodeError, RecursionError) as error:
            raise Refusal(400, f"the body is not the JSON that this route takes: {error}") from None

    async def upload(self) -> bytes:
        """The body, or the one file of a multipart form."""
        if not self._headers.get(b"content-type", b"").lower().startswith(b"multipart/form-data"):
            return await self.body()
        parser = MultiPartParser(self._request.headers, self._chunks(), max_files=1, max_fields=100)
        parser.spool_max_size = limits.MAX_BODY  # pictures stay off the disk
        try:
            form = await parser.parse()
        except MultiPartException as error:
            raise Refusal(400, f"the form must hold one image file: {error.message}") from None
        for _, value in form.multi_items():
            if isinstance(value, UploadFile):
                with value.file:
                    return value.file.read()
        raise Refusal(400, "the form holds no file; send the image as one, as in curl -F image=@photo.jpg")

    async def caption(self, images: Sequence[bytes]) -> list[Caption]:
        self._hold(len(images), self._bytes)
        captions = []
        for number, outcome in enumerate(await self._intake.batcher.caption(images), 1):
            if isinstance(outcome, ImageError):
                raise Refusal(400, f"image {number}: {outcome}" if len(images) > 1 else str(outcome))
            if isinstance(outcome, Exception):
                expected = isinstance(outcome, EdgecapError)
                log.error("The model failed: %s", outcome, exc_info=None if expected else outcome)
                raise Refusal(500, "the model failed; the server's log has the cause")
            captions.append(outcome)
        return captions
