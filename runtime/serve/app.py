"""The ASGI application: its routes, and the gate that every request passes."""

import time
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.concurrency import run_in_threadpool
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Match, Route
from starlette.types import Receive, Scope, Send

from runtime.serve.access import OPEN_PATH, Access
from runtime.serve.chat import ServedModel, record
from runtime.serve.intake import Intake
from runtime.serve.limits import Refusal
from runtime.serve.metrics import Metrics
from runtime.serve.ollama_api import OllamaApi
from runtime.serve.openai_api import OpenAiApi
from runtime.serve.reply import Json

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
        self._routes = [
            Route("/caption", self.caption, methods=["POST"]),
            *OpenAiApi(intake, model).routes,
            *OllamaApi(intake, model).routes,
            Route(OPEN_PATH, self.health),
            Route("/metrics", self.metrics),
            Route("/cameras", self.cameras),
            Route("/cameras/{id}.jpg", self.picture),
            *(Route(path, self.page) for path in PAGE_FILES),
        ]
        self._exact = {
            (method, route.path): route
            for route in self._routes
            for method in route.methods or ()
            if not route.param_convertors
        }

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Handlers are called directly: after the model has emptied the caches, each layer costs dearly."""
        began, path, label = time.perf_counter(), scope["path"], "none"
        try:
            self._access.check(path, dict(scope["headers"]))
            route = self._exact.get((scope["method"], path)) or self._match(scope)
            label = "/" if path in PAGE_FILES else route.path
            response = await route.endpoint(Request(scope, receive))
        except Refusal as refusal:
            response = refusal.response(path)
        except ClientDisconnect:
            return
        if scope["method"] != "POST":  # which nothing caches, and no page of another Origin may send
            response.raw_headers += HEADERS
        self._metrics.answered(label, response.status_code, time.perf_counter() - began)
        await response(scope, receive, send)

    def _match(self, scope: Scope) -> Route:
        advice = "images go by POST to /caption, /v1/chat/completions, /api/generate or /api/chat"
        for route in self._routes:
            match, found = route.matches(scope)
            if match is Match.FULL:
                scope.update(found)
                return route
            if match is Match.PARTIAL:
                raise Refusal(405, f"method not allowed; {advice}", {"Allow": ", ".join(route.methods or ())})
        raise Refusal(404, f"not found; {advice}")

    async def caption(self, request: Request) -> Response:
        with self._intake.admit(request) as ticket:
            (caption,) = await ticket.caption([await ticket.upload()])
        return Json(record(caption))

    async def health(self, request: Request) -> Response:
        return Json({"status": "ok"})

    async def metrics(self, request: Request) -> Response:
        return Response(generate_latest(self._metrics.registry), media_type=CONTENT_TYPE_LATEST)

    async def page(self, request: Request) -> Response:
        name, kind = PAGE_FILES[request.scope["path"]]
        return Response((PAGE / name).read_bytes(), media_type=kind)

    async def cameras(self, request: Request) -> Response:
        cameras = [camera.status() for camera in self._cameras.values()]
        return Json({"model": self._model.name, "cameras": cameras})

    async def picture(self, request: Request) -> Response:
        camera = self._cameras.get(request.path_params["id"])
        if not camera or not (jpeg := await run_in_threadpool(camera.jpeg)):
            raise Refusal(404, "there is no such camera, or it has given no picture yet; /cameras lists them")
        return Response(jpeg, media_type="image/jpeg")
