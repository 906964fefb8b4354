"""Housekeeping inside the merger: automatic snapshots, and deleting what has expired or was left unfinished."""

import logging
import time
from collections.abc import Callable, Iterable

from streamnb.broker.timer import Timer
from streamnb.config.section import seconds
from streamnb.config.service import Config
from streamnb.journal import checkpoints, snapshots
from streamnb.journal.commits import Journal
from streamnb.journal.following import Copy
from streamnb.late_labels.ledger import STRETCHES_PER_WINDOW, Ledger
from streamnb.store.protocol import Conflict, FullError

_PERIOD_S = 30


class Keeper:
    def __init__(self, config: Config, journal: Journal, log: logging.Logger) -> None:
        self._config, self._journal, self._log = config.snapshots, journal, log
        self._every_s = seconds(self._config.every)
        stretch_s = config.feedback.window_s / STRETCHES_PER_WINDOW or _PERIOD_S
        self._timer = Timer(min(_PERIOD_S, self._every_s / 4, stretch_s))
        self._failed_s = 0.0

    def tend(self, copy: Copy, watched: Callable[[Iterable[bytes]], Iterable[bytes]]) -> None:
        """`watched` is given the chunks of a snapshot as they are written."""
        if not self._timer.due():
            return
        self._timer.restart()
        Ledger(self._journal.store).expire()
        checkpoints.sweep(self._journal)
        if not (self._config.keep and self._snapshot_is_due(copy)):
            return
        name = snapshots.automatic_name(self._journal, "auto", copy.version)
        try:
            snapshots.write(self._journal, copy.header, copy, copy.version, name, True, watched)
        except (FullError, Conflict) as error:
            self._log.warning("no snapshot this time: %s", str(error) or "another writer came first")
            self._failed_s = time.time()
        snapshots.thin(self._journal, self._config)

    def _snapshot_is_due(self, copy: Copy) -> bool:
        last_s = max(copy.header.started_s, self._failed_s)
        if not (copy.model and len(copy.model.terms.order)) or time.time() < last_s + self._every_s:
            return False
        kept = snapshots.listing(self._journal)
        # Right after a restore the model is that of its snapshot, though the generation is another.
        same = [one for one in kept if one.generation in (copy.header.generation, *copy.header.lineage)]
        state = copy.model.state
        if any((one.changes, one.examples) == (state.changes, state.examples) for one in same):
            return False
        return all(time.time() >= one.created_s + self._every_s for one in kept if one.automatic)
