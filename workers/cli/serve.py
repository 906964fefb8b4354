"""`streamnb serve`."""

import logging

from ..runtime.signals import StopSignal
from .app import LOG_FLAGS, WEB_FLAGS, Invocation, command


@command(WEB_FLAGS | LOG_FLAGS, log_level=logging.INFO)
def serve(call: Invocation) -> None:
    """Serve the HTTP API and the dashboard. On the embedded backend, run the workers as well."""
    stop = StopSignal()
    from ..web import server

    log = logging.getLogger("streamnb.web")
    with call.backend() as backend:
        server.serve(backend, stop, lambda url: log.info("the API and the dashboard are at %s", url))
