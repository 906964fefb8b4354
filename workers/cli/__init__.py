"""The `streamnb` command. A command imports what it needs when it runs, so that help is instant."""

import os
import sys

from streamnb.errors import ConfigError, StreamnbError


def main() -> None:
    # No matrix here is large, and idle BLAS threads spin on cores that other workers could use.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    from . import demo, evaluate, inspect, learn, predict, roles, status, topics  # noqa: F401
    from .app import app
    from .terminal import say

    try:
        app(prog_name="streamnb")
    except StreamnbError as error:
        say(f"streamnb: {error}")
        sys.exit(2 if isinstance(error, ConfigError) else 1)
