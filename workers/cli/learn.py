"""`streamnb learn`."""

import threading
import time
from collections.abc import Callable
from typing import TYPE_CHECKING

from .app import FILE_FLAGS, Files, Invocation, command
from .inputs import Inputs
from .terminal import progress, say

if TYPE_CHECKING:
    from streamnb.backend import Backend

_EVENTS_PER_MESSAGE = 2000
_PATIENCE_S = 15


@command(FILE_FLAGS)
def learn(call: Invocation, files: Files) -> None:
    """Send labeled rows, and return once the model has them."""
    from streamnb import publishing
    from streamnb.features.encoder import Encoder
    from streamnb.features.events import Events
    from streamnb.store.registry import SharedRegistry

    from ..local import LocalWorkers
    from ..merger import Merger
    from ..trainer import Trainer

    config = call.config
    inputs, encoder = Inputs(config, labeled=True), Encoder(config.settings)
    with call.backend() as backend:
        header = backend.journal.open(config.model.fold_settings())
        registry = SharedRegistry(backend.journal, header, config.limits.classes)
        backend.topic(config.topics.labeled)
        with LocalWorkers(config, [Trainer, Merger] if backend.is_embedded else []) as workers:
            for path in files:
                for chunk in inputs.chunks(path):
                    # Checked here as well as by the trainer, a bad row can be reported with its line.
                    chunk.refuse(encoder.labeled(Events.of(chunk.events), registry).refused)
                    encode = publishing.ENCODERS["msgpack"]
                    chunk.refuse(
                        publishing.send(
                            backend.producer, config.topics.labeled, chunk.events, encode, _EVENTS_PER_MESSAGE
                        )
                    )
                    workers.check()
            _wait(backend, workers.check)
        if backend.is_embedded and not backend.journal.summary().tuned:
            Merger(backend, threading.Event(), drain=True).run()
        summary = backend.journal.summary()
    say(
        f"learned {inputs.accepted:,} rows; version {summary.version} has {summary.examples:,} examples, "
        f"{len(summary.classes):,} classes and {summary.features:,} features"
    )
    inputs.finish()


def _wait(backend: "Backend", check: Callable[[], None]) -> None:
    from streamnb.publishing import until_learned

    most, last, moved_s = 0, None, time.monotonic()
    with progress("learning") as show:
        for left in until_learned(backend, tuned=not backend.is_embedded):
            check()
            most = max(most, left)
            show(most - left, most or None, "")
            if left != last:
                last, moved_s = left, time.monotonic()
            elif time.monotonic() - moved_s > _PATIENCE_S and not backend.is_embedded:
                moved_s = float("inf")
                say(
                    f"the rows are sent, and wait for a {'trainer' if left else 'merger'}. Is `streamnb run` running?"
                )
