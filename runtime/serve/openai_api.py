"""OpenAI's chat completions, for images sent inline."""

import time
import uuid
from collections.abc import Iterator
from typing import Annotated, Any

import msgspec
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from runtime.serve.chat import Answer, ServedModel, latest_images, record, refuse_structure
from runtime.serve.intake import Intake
from runtime.serve.reply import Json

MAX_CHOICES = 8
Count = Annotated[int, msgspec.Meta(ge=1)]


class ImageUrl(msgspec.Struct):
    url: str


class Part(msgspec.Struct):
    image_url: ImageUrl | str | None = None


class Message(msgspec.Struct):
    role: str
    content: str | list[Part] | None = None

    def images(self) -> list[str]:
        found = [part.image_url for part in self.content] if isinstance(self.content, list) else []
        return [image if isinstance(image, str) else image.url for image in found if image is not None]


class Format(msgspec.Struct):
    type: str = "text"


class StreamOptions(msgspec.Struct):
    include_usage: bool | None = None


class Completion(msgspec.Struct):
    """The fields of a request that have an effect. The others are skipped."""

    messages: list[Message]
    model: str = ""
    stream: bool | None = None
    stream_options: StreamOptions | None = None
    max_tokens: Count | None = None
    max_completion_tokens: Count | None = None
    stop: str | list[str] | None = None
    n: Annotated[int, msgspec.Meta(ge=1, le=MAX_CHOICES)] | None = None
    tools: list[msgspec.Raw] | None = None
    tool_choice: Any = None
    functions: list[msgspec.Raw] | None = None
    response_format: Format | None = None


class OpenAiApi:
    def __init__(self, intake: Intake, model: ServedModel) -> None:
        self._intake, self._model = intake, model
        self.routes = [
            Route("/v1/chat/completions", self.complete, methods=["POST"]),
            Route("/v1/models", self.models),
            Route("/v1/models/{name:path}", self.model),
        ]

    async def complete(self, request: Request) -> Response:
        with self._intake.admit(request) as ticket:
            asked = await ticket.json(Completion)
            tools = (asked.tools or asked.functions) and asked.tool_choice != "none"
            refuse_structure(tools, asked.response_format and asked.response_format.type != "text")
            captions = await ticket.caption(latest_images((one.role, one.images()) for one in asked.messages))
        stops = [asked.stop] if isinstance(asked.stop, str) else asked.stop or []
        answer = Answer.of(captions, asked.model, asked.max_completion_tokens or asked.max_tokens, stops)
        choices = range(asked.n or 1)
        head = {"id": f"chatcmpl-{uuid.uuid4().hex}", "created": int(time.time()), "model": self._model.name}
        written = len(answer.tokens) * len(choices)
        usage = {"prompt_tokens": 0, "completion_tokens": written, "total_tokens": written}
        records = {"captions": [record(caption) for caption in captions]}
        if asked.stream:
            chunks: list[dict[str, Any]] = [{"choices": [one]} for one in _deltas(answer, choices)]
            chunks[-1] |= records
            if asked.stream_options and asked.stream_options.include_usage:
                chunks = [*(chunk | {"usage": None} for chunk in chunks), {"choices": [], "usage": usage}]
            head["object"] = "chat.completion.chunk"
            events = [*(msgspec.json.encode(head | chunk) for chunk in chunks), b"[DONE]"]
            return Response(b"".join(b"data: %s\n\n" % one for one in events), media_type="text/event-stream")
        message = {"role": "assistant", "content": answer.text, "refusal": None}
        whole = [_choice(index, answer.finish, message=message) for index in choices]
        return Json(head | {"object": "chat.completion", "choices": whole, "usage": usage} | records)

    async def models(self, request: Request) -> Response:
        names = [self._model.name, *self._model.tagged]
        return Json({"object": "list", "data": [self._listed(name) for name in names]})

    async def model(self, request: Request) -> Response:
        name = request.path_params["name"]
        return Json(self._listed(name if name in self._model.tagged else self._model.name))

    def _listed(self, name: str) -> dict[str, object]:
        return {"id": name, "object": "model", "created": self._model.loaded, "owned_by": "edgecap"}


def _choice(index: int, finish: str | None, **content: object) -> dict[str, object]:
    return {"index": index, **content, "logprobs": None, "finish_reason": finish}


def _deltas(answer: Answer, choices: range) -> Iterator[dict[str, object]]:
    for index in choices:
        yield _choice(index, None, delta={"role": "assistant", "content": ""})
        yield from (_choice(index, None, delta={"content": token}) for token in answer.tokens)
        yield _choice(index, answer.finish, delta={})
