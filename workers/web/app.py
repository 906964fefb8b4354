"""The routes. The guard, /predict and /learn are plain ASGI, for speed."""

from collections.abc import Callable
from pathlib import Path

import msgspec
from fastapi import FastAPI, Request, Response
from fastapi.responses import FileResponse
from fastapi.staticfiles import StaticFiles
from starlette.exceptions import HTTPException
from starlette.types import Message, Receive, Scope, Send

from streamnb.errors import StreamnbError, UnavailableError
from streamnb.journal.backend import Backend
from streamnb.reports.status import status

from ..runtime.probes import Probes
from .asgi import JSON, SAFETY_HEADERS, Problem, read_body, respond
from .dashboard import Dashboard
from .guard import Guard
from .learning import Learning
from .openapi import description
from .predicting import Predicting

_STATIC = Path(__file__).parent / "static"


def _json(value: object) -> Response:
    return Response(msgspec.json.encode(value), media_type=JSON.decode())


def pages(backend: Backend, dashboard: Dashboard, probes: Probes) -> FastAPI:
    """The GET routes. One that is not `async` runs in a thread, and may wait for a server."""
    # FastAPI's own documentation pages load scripts from another host.
    api = FastAPI(openapi_url=None, redirect_slashes=False)
    described = description(backend.config)

    def probe(request: Request) -> Response:
        code, media_type, body = probes.respond(request.scope["path"])
        return Response(body, code, media_type=media_type)

    async def probe_at_once(request: Request) -> Response:
        return probe(request)

    async def pulse() -> Response:
        return _json(dashboard.pulse())

    async def failed(request: Request, error: Exception) -> Response:
        problem = _problem(error)
        return Response(problem.body, problem.status, getattr(error, "headers", None), JSON.decode())

    routes: dict[str, Callable[..., object]] = {
        "/": lambda: FileResponse(_STATIC / "index.html"),
        "/status": lambda: _json(status(backend)),
        "/openapi.json": lambda: _json(described),
        "/metrics": probe,
        "/healthz": probe_at_once,
        "/readyz": probe_at_once,
        "/dashboard/pulse": pulse,
        "/dashboard/classes": lambda: _json(dashboard.classes()),
        "/dashboard/dead-letters": lambda: _json(dashboard.dead_letters()),
    }
    for path, route in routes.items():
        api.add_api_route(path, route, methods=["GET", "HEAD"], response_model=None)
    api.mount("/static", StaticFiles(directory=_STATIC))
    for kind in HTTPException, StreamnbError:
        api.add_exception_handler(kind, failed)
    return api


def _problem(error: Exception) -> Problem:
    if isinstance(error, Problem):
        return error
    if isinstance(error, HTTPException):
        return Problem(error.status_code, f"{error.detail}. /openapi.json describes the API.")
    return Problem(503 if isinstance(error, UnavailableError) else 500, str(error))


class App:
    def __init__(
        self, guard: Guard, predicting: Predicting, learning: Learning, others: FastAPI, limit_bytes: int
    ) -> None:
        self._guard = guard
        self._predicting, self._learning = predicting, learning
        self._others = others
        self._limit_bytes = limit_bytes

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_safely(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message["headers"], *SAFETY_HEADERS]
            await send(message)

        try:
            self._guard.admit(scope)
            path = scope["path"]
            if path not in ("/predict", "/learn"):
                await self._others(scope, receive, send_safely)
                return
            if scope["method"] != "POST":
                raise Problem(405, f"{path} takes an event by POST")
            body = await read_body(scope, receive, self._limit_bytes)
            if path == "/predict":
                await respond(send, 200, *await self._predicting(body, scope["query_string"]))
            else:
                code, receipt = await self._learning(body, scope["query_string"], scope["headers"])
                await respond(send, code, msgspec.json.encode(receipt))
        except (Problem, StreamnbError) as error:
            problem = _problem(error)
            await respond(send_safely, problem.status, problem.body, JSON, problem.http_headers)
