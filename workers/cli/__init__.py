"""The `streamnb` command. A command imports what it needs when it runs, so that help is instant."""

import gc
import importlib
import logging
import os
import sys

from streamnb.errors import ConfigError, StreamnbError

# In the order of the help page.
_COMMANDS = (
    "demo", "init", "learn", "predict", "evaluate", "roles", "serve", "topics", "replay", "status", "check",
    "inspect", "manage", "transfer",
)  # fmt: skip


def main() -> None:
    # No matrix here is large, and idle BLAS threads spin on cores that other workers could use.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Imports make many objects that live for ever, and batches many that hold no cycles. Neither needs sweeping.
    gc.set_threshold(500_000, 10, 10)
    for module in _COMMANDS:
        importlib.import_module(f".{module}", __package__)
    from .app import app
    from .terminal import say

    try:
        app(prog_name="streamnb")
    except StreamnbError as error:
        say(f"streamnb: {error}", logging.ERROR)
        sys.exit(2 if isinstance(error, ConfigError) else 1)
    finally:
        # Or the interpreter would sweep them all as it exits.
        gc.freeze()
