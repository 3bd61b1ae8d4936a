"""Ollama's generate and chat, and the routes by which its clients find a model."""

import time
from collections.abc import Callable
from datetime import datetime, timezone
from typing import Any

import msgspec
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from runtime import __version__
from runtime.serve.chat import Answer, ServedModel, latest_images, record, refuse_structure
from runtime.serve.intake import Intake
from runtime.serve.reply import Json


class Options(msgspec.Struct):
    num_predict: int | None = None
    stop: list[str] | None = None


class Call(msgspec.Struct):
    """The fields of a request that have an effect. The others are skipped."""

    model: str = ""
    stream: bool | None = None
    options: Options | None = None
    tools: list[msgspec.Raw] | None = None
    format: Any = None

    def conversation(self) -> list[tuple[str, list[str]]]:
        """Each message's role and images. With no message, a client only asks for the model to be loaded."""
        raise NotImplementedError


class Generate(Call):
    prompt: str | None = None
    images: list[str] | None = None

    def conversation(self) -> list[tuple[str, list[str]]]:
        return [("user", self.images or [])] if self.prompt or self.images else []


class Message(msgspec.Struct):
    role: str
    images: list[str] | None = None


class Chat(Call):
    messages: list[Message] | None = None

    def conversation(self) -> list[tuple[str, list[str]]]:
        return [(message.role, message.images or []) for message in self.messages or []]


class OllamaApi:
    def __init__(self, intake: Intake, model: ServedModel) -> None:
        self._intake, self._model = intake, model
        self._described = {
            "modified_at": datetime.fromtimestamp(model.loaded, timezone.utc).isoformat(),
            "details": {
                "parent_model": "",
                "format": "onnx",
                "family": "edgecap",
                "families": ["edgecap"],
                "parameter_size": "",
                "quantization_level": model.precision,
            },
        }
        self.routes = [
            Route("/api/generate", self.generate, methods=["POST"]),
            Route("/api/chat", self.chat, methods=["POST"]),
            Route("/api/show", self.show, methods=["POST"]),
            Route("/api/tags", self.tags),
            Route("/api/ps", self.tags),
            Route("/api/version", self.version),
        ]

    async def generate(self, request: Request) -> Response:
        return await self._answer(request, Generate, lambda text: {"response": text})

    async def chat(self, request: Request) -> Response:
        return await self._answer(
            request, Chat, lambda text: {"message": {"role": "assistant", "content": text}}
        )

    async def _answer(
        self, request: Request, shape: type[Call], content: Callable[[str], dict[str, Any]]
    ) -> Response:
        began = time.perf_counter_ns()
        head = {"model": self._model.name, "created_at": datetime.now(timezone.utc).isoformat()}
        with self._intake.admit(request) as ticket:
            asked = await ticket.json(shape)
            refuse_structure(asked.tools, asked.format)
            if not (messages := asked.conversation()):
                return Json(head | content("") | {"done": True, "done_reason": "load"})
            captions = await ticket.caption(latest_images(messages))
        options = asked.options or Options()
        answer = Answer.of(captions, asked.model, options.num_predict, options.stop or [])
        took = time.perf_counter_ns() - began
        end = {
            "done": True,
            "done_reason": answer.finish,
            "total_duration": took,
            "load_duration": 0,
            "prompt_eval_count": 0,
            "prompt_eval_duration": 0,
            "eval_count": len(answer.tokens),
            "eval_duration": took,
            "captions": [record(caption) for caption in captions],
        }
        if asked.stream is False:
            return Json(head | content(answer.text) | end)
        lines = [
            *(head | content(token) | {"done": False} for token in answer.tokens),
            head | content("") | end,
        ]
        return Response(msgspec.json.Encoder().encode_lines(lines), media_type="application/x-ndjson")

    async def show(self, request: Request) -> Response:
        texts = {"modelfile": "", "parameters": "", "template": ""}
        about = {"model_info": {"general.architecture": "edgecap"}, "capabilities": ["completion", "vision"]}
        return Json({**texts, **self._described, **about})

    async def tags(self, request: Request) -> Response:
        model = self._model
        about = {"size": model.size, "digest": model.digest, **self._described}
        names = [f"{model.name}:latest", *model.tagged]
        return Json({"models": [{"name": name, "model": name, **about} for name in names]})

    async def version(self, request: Request) -> Response:
        return Json({"version": __version__})
