"""`streamnb demo`."""

import logging
import os
from typing import Annotated

import typer

from streamnb.errors import ConfigError

from ..runtime.signals import StopSignal
from .app import WEB_FLAGS, Invocation, command
from .terminal import say

_SECONDS, _WEB_SECONDS = 15, 1800


# No warnings are logged, since the stream has bad events on purpose.
@command({"port": WEB_FLAGS["port"]}, log_level=logging.ERROR)
def demo(
    call: Invocation,
    seconds: Annotated[
        float | None,
        typer.Option(
            min=1,
            metavar="S",
            help=f"How long the stream runs. [default: {_SECONDS}, or {_WEB_SECONDS} with --web]",
        ),
    ] = None,
    web: Annotated[bool, typer.Option("--web", help="Show the dashboard, on a stream that drifts.")] = False,
) -> None:
    """Run the whole pipeline on a synthetic stream, in a temporary folder."""
    port = call.flags.get("web.port")
    if web:
        _in_browser(port, seconds or _WEB_SECONDS)
    elif port is not None:
        raise ConfigError("--port is for the dashboard. Add --web.")
    else:
        from ..demo.terminal import show

        show(seconds or _SECONDS)


def _in_browser(port: int | None, seconds: float) -> None:
    stop = StopSignal()
    from ..demo.dashboard import show

    say(
        "streamnb: a trainer, a merger, a scorer and the web service on an embedded file in a temporary folder"
    )
    say("The stream is synthetic: generated support tickets whose jargon changes about once a minute.")
    settings = {"token": os.environ.get("STREAMNB_TOKEN", "")} | ({} if port is None else {"port": port})
    show(settings, seconds, stop, lambda url: say(f"Open {url} in a browser. Ctrl-C ends the demo."))
