"""The ASGI application: its routes, and the gate that every request passes."""

import time
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import FileResponse, JSONResponse, Response
from starlette.routing import Route, Router
from starlette.types import Message, Receive, Scope, Send

from runtime.serve.access import OPEN_PATH, Access
from runtime.serve.chat import ServedModel, record
from runtime.serve.intake import Intake
from runtime.serve.limits import Refusal
from runtime.serve.metrics import Metrics
from runtime.serve.ollama_api import OllamaApi
from runtime.serve.openai_api import OpenAiApi

if TYPE_CHECKING:
    from runtime.serve.camera import Camera

PAGE = Path(__file__).with_name("page")
PAGE_FILES = {
    "/": ("index.html", "text/html"),
    "/page.css": ("page.css", "text/css"),
    "/page.js": ("page.js", "text/javascript"),
}
# No other site may frame the page or show a picture, and the page runs only its own script.
HEADERS = [
    (b"cache-control", b"no-store"),
    (b"content-security-policy", b"default-src 'self'; img-src 'self' blob: data:; frame-ancestors 'none'"),
    (b"cross-origin-resource-policy", b"same-origin"),
    (b"x-content-type-options", b"nosniff"),
]


class App:
    def __init__(
        self,
        intake: Intake,
        model: ServedModel,
        cameras: "Sequence[Camera]",
        access: Access,
        metrics: Metrics,
    ) -> None:
        self._intake, self._model, self._access, self._metrics = intake, model, access, metrics
        self._cameras = {camera.config.id: camera for camera in cameras}
        routes = [
            Route("/caption", self.caption, methods=["POST"]),
            *OpenAiApi(intake, model).routes,
            *OllamaApi(intake, model).routes,
            Route(OPEN_PATH, self.health),
            Route("/metrics", self.metrics),
            Route("/cameras", self.cameras),
            Route("/cameras/{id}.jpg", self.picture),
            *(Route(path, self.page) for path in PAGE_FILES),
        ]
        self._router = Router(routes, redirect_slashes=False)
        self._labels = {route.endpoint: route.path for route in reversed(routes)}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        began = time.perf_counter()

        async def reply(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message["headers"], *HEADERS]
                route = self._labels.get(scope.get("endpoint"), "none")  # type: ignore[arg-type]
                self._metrics.requests.labels(route, message["status"]).inc()
                self._metrics.seconds.labels(route).observe(time.perf_counter() - began)
            await send(message)

        scope["app"] = self  # the router then raises its 404 and 405, in place of answering in plain text
        try:
            self._access.check(scope["path"], Headers(scope=scope))
            await self._router(scope, receive, reply)
        except Refusal as refusal:
            await refusal.response(scope["path"])(scope, receive, reply)
        except HTTPException as error:
            advice = "images go by POST to /caption, /v1/chat/completions, /api/generate or /api/chat"
            unknown = Refusal(error.status_code, f"{error.detail.lower()}; {advice}", error.headers)
            await unknown.response(scope["path"])(scope, receive, reply)
        except ClientDisconnect:
            pass

    async def caption(self, request: Request) -> Response:
        with self._intake.admit(request) as ticket:
            (caption,) = await ticket.caption([await ticket.upload()])
        return JSONResponse(record(caption))

    async def health(self, request: Request) -> Response:
        return JSONResponse({"status": "ok"})

    async def metrics(self, request: Request) -> Response:
        return Response(generate_latest(self._metrics.registry), media_type=CONTENT_TYPE_LATEST)

    async def page(self, request: Request) -> Response:
        name, kind = PAGE_FILES[request.scope["path"]]
        return FileResponse(PAGE / name, media_type=kind)

    async def cameras(self, request: Request) -> Response:
        cameras = [camera.status() for camera in self._cameras.values()]
        return JSONResponse({"model": self._model.name, "cameras": cameras})

    def picture(self, request: Request) -> Response:
        """Not a coroutine, so that Starlette gives the encoding a thread."""
        camera = self._cameras.get(request.path_params["id"])
        if not (jpeg := camera and camera.jpeg()):
            raise Refusal(404, "there is no such camera, or it has given no picture yet; /cameras lists them")
        return Response(jpeg, media_type="image/jpeg")
