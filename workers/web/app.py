"""The routes, as a plain ASGI application."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from streamnb.errors import StreamnbError, UnavailableError
from streamnb.journal.backend import Backend
from streamnb.reports.status import status

from ..runtime.probes import Probes
from .asgi import SAFETY_HEADERS, Problem, Receive, Response, Scope, Send, json_response, read_body, respond
from .dashboard import Dashboard
from .guard import Guard
from .learning import Learning
from .openapi import description
from .predicting import Predicting

_STATIC_TYPES = {
    "html": b"text/html; charset=utf-8",
    "css": b"text/css; charset=utf-8",
    "js": b"text/javascript; charset=utf-8",
    "svg": b"image/svg+xml",
}
_WAITING_ROUTES = ("/status", "/metrics", "/dashboard/classes", "/dashboard/dead-letters")
"""These may wait for a server. They have threads of their own, so that an outage holds up no prediction."""

Pages = dict[str, Callable[[], Response]]


def pages(backend: Backend, dashboard: Dashboard, probes: Probes) -> Pages:
    """The GET routes."""

    def probe(path: str) -> Response:
        code, media_type, body = probes.respond(path)
        return Response(code, body, media_type.encode())

    def static(file: Path, media_type: bytes) -> Callable[[], Response]:
        response = Response(200, file.read_bytes(), media_type)
        return lambda: response

    files = {
        f"/static/{file.name}": static(file, media_type)
        for suffix, media_type in _STATIC_TYPES.items()
        for file in Path(__file__).with_name("static").glob(f"*.{suffix}")
    }
    described = json_response(description(backend.config))
    return files | {
        "/": files["/static/index.html"],
        "/status": lambda: json_response(status(backend)),
        "/openapi.json": lambda: described,
        "/metrics": lambda: probe("/metrics"),
        "/healthz": lambda: probe("/healthz"),
        "/readyz": lambda: probe("/readyz"),
        "/dashboard/pulse": lambda: json_response(dashboard.pulse()),
        "/dashboard/classes": lambda: json_response(dashboard.classes()),
        "/dashboard/dead-letters": lambda: json_response(dashboard.dead_letters()),
    }


class App:
    def __init__(
        self, guard: Guard, predicting: Predicting, learning: Learning, pages: Pages, limit_bytes: int
    ) -> None:
        self._guard, self._pages, self._limit_bytes = guard, pages, limit_bytes
        self._posts: dict[str, Predicting | Learning] = {"/predict": predicting, "/learn": learning}
        self._threads = ThreadPoolExecutor(40, "pages")

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        path, method = scope["path"], scope["method"]
        try:
            self._guard.admit(scope)
            if path not in self._posts:
                response = (await self._page(path, method))._replace(headers=SAFETY_HEADERS)
            elif method == "POST":
                response = await self._posts[path](await read_body(scope, receive, self._limit_bytes), scope)
            else:
                raise Problem(405, f"{path} takes an event by POST", [(b"allow", b"POST")])
        except Problem as problem:
            response = problem.response
        except StreamnbError as error:
            response = Problem(503 if isinstance(error, UnavailableError) else 500, str(error)).response
        await respond(send, response)

    async def _page(self, path: str, method: str) -> Response:
        advice = "/openapi.json describes the API."
        if path not in self._pages:
            raise Problem(404, f"Not Found. {advice}")
        if method not in ("GET", "HEAD"):
            raise Problem(405, f"Method Not Allowed. {advice}", [(b"allow", b"GET, HEAD")])
        if path in _WAITING_ROUTES:
            return await asyncio.wrap_future(self._threads.submit(self._pages[path]))
        return self._pages[path]()
