"""`streamnb serve`."""

import logging
from importlib.util import find_spec

from streamnb.errors import ConfigError

from .app import LOG_FLAGS, Flag, Invocation, command
from .roles import stop_signal

PORT_FLAG = {"port": Flag("web.port", int, "PORT", "The port; 0 takes any free one. [default: 8000]")}
_HOST_FLAG = {
    "host": Flag("web.host", str, "ADDRESS", "Any but loopback needs STREAMNB_TOKEN. [default: 127.0.0.1]")
}


def require_extra() -> None:
    for package in "fastapi", "uvicorn", "httptools":
        if not find_spec(package):
            raise ConfigError(
                f"the web service needs {package}. Install it with: pip install 'streamnb[web]'"
            )


@command(_HOST_FLAG | PORT_FLAG | LOG_FLAGS, log_level=logging.INFO)
def serve(call: Invocation) -> None:
    """Serve the HTTP API and the dashboard. On the embedded backend, run the workers as well."""
    stop = stop_signal()
    require_extra()
    from ..web import server

    log = logging.getLogger("streamnb.web")
    with call.backend() as backend:
        server.serve(backend, stop, lambda url: log.info("the API and the dashboard are at %s", url))
