"""The commands that run workers."""

import _thread
import gc
import logging
import os
import signal
import threading
from typing import Annotated, Any

import typer

from .app import Invocation, command

Drain = Annotated[bool, typer.Option("--drain", help="Exit once caught up.")]
AcceptGap = Annotated[
    bool, typer.Option("--accept-gap", help="Go on past messages that Kafka no longer has.")
]
Supervised = Annotated[bool, typer.Option("--supervised", hidden=True)]


def stop_signal() -> threading.Event:
    """Set by SIGTERM or Ctrl-C. A second Ctrl-C ends the process at once."""
    stop = threading.Event()

    def handle(number: int, _: object) -> None:
        if number == signal.SIGINT:
            signal.signal(number, signal.SIG_DFL)
        # The interrupted code may hold the event's lock, so another thread has to set it.
        _thread.start_new_thread(stop.set, ())

    signal.signal(signal.SIGTERM, handle)
    signal.signal(signal.SIGINT, handle)
    return stop


def _work(call: Invocation, role: str, supervised: bool, **options: Any) -> None:
    import importlib

    stop = stop_signal()
    if supervised:
        threading.Thread(target=_stop_with_supervisor, args=(stop,), daemon=True).start()
    with call.backend() as backend:
        # Each batch makes many short-lived objects and no cycles; the libraries make many that live for ever.
        gc.set_threshold(200_000, 20, 20)
        kind = getattr(importlib.import_module(f"..{role}", __package__), role.title())
        kind(backend, stop, **options).run()
        gc.freeze()


def _stop_with_supervisor(stop: threading.Event) -> None:
    os.read(0, 1)
    stop.set()


@command(log_level=logging.INFO)
def trainer(
    call: Invocation, drain: Drain = False, accept_gap: AcceptGap = False, supervised: Supervised = False
) -> None:
    """Run a trainer, which folds labeled messages into deltas."""
    _work(call, "trainer", supervised, drain=drain, accept_gap=accept_gap)


@command(log_level=logging.INFO)
def merger(call: Invocation, drain: Drain = False, supervised: Supervised = False) -> None:
    """Run a merger, which turns deltas into model versions."""
    _work(call, "merger", supervised, drain=drain)


@command(log_level=logging.INFO)
def scorer(
    call: Invocation, drain: Drain = False, accept_gap: AcceptGap = False, supervised: Supervised = False
) -> None:
    """Run a scorer, which answers events with predictions."""
    _work(call, "scorer", supervised, drain=drain, accept_gap=accept_gap)


@command(log_level=logging.INFO)
def run(
    call: Invocation,
    trainers: Annotated[int, typer.Option(min=0, metavar="N", help="Trainer processes.")] = 1,
    scorers: Annotated[int, typer.Option(min=0, metavar="N", help="Scorer processes.")] = 1,
    drain: Annotated[
        bool, typer.Option("--drain", help="Drain the trainers, the merger, then the scorers.")
    ] = False,
    accept_gap: AcceptGap = False,
) -> None:
    """Run all three roles, restarting any worker that dies."""
    from streamnb.config.load import VARIABLES

    from ..supervisor import Supervisor

    stop = stop_signal()
    with call.backend() as backend:
        # A wrong address or setting is reported once here, not by every child.
        backend.journal.open(call.config.model.fold_settings())
        backend.topic(call.config.topics.labeled)
    # Settings travel in the environment, since other users can read a command line.
    given = {variable: call.flags[key] for variable, key in VARIABLES.items() if key in call.flags}
    environment = {**os.environ, **given, **({"STREAMNB_CONFIG": call.path} if call.path else {})}
    options = ["--drain"] * drain + ["--accept-gap"] * accept_gap
    with Supervisor(environment, stop) as children:
        children.start("merger")
        for _ in range(trainers):
            children.start("trainer", *options)
        if drain:
            children.watch(until_drained=True)
            children.stop_all()
            children.start("merger", "--drain")
            children.watch(until_drained=True)
        for _ in range(scorers):
            children.start("scorer", *options)
        children.watch(until_drained=drain)
