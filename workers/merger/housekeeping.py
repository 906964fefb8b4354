"""Housekeeping inside the merger: deleting what has expired or was left unfinished."""

from streamnb.broker.timer import Timer
from streamnb.config.service import Config
from streamnb.journal import checkpoints
from streamnb.journal.commits import Journal
from streamnb.late_labels.ledger import STRETCHES_PER_WINDOW, Ledger

_PERIOD_S = 30


class Housekeeper:
    def __init__(self, config: Config, journal: Journal) -> None:
        self._journal = journal
        self._timer = Timer(min(_PERIOD_S, config.feedback.window_s / STRETCHES_PER_WINDOW or _PERIOD_S))

    def tend(self) -> None:
        if self._timer.due():
            self._timer.restart()
            Ledger(self._journal.store).expire()
            checkpoints.sweep(self._journal)
