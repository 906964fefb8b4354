"""What a worker tells the outside about itself."""

from collections.abc import Sequence

from streamnb.answers import Prediction
from streamnb.backend import Backend
from streamnb.bayes.rows import Rows
from streamnb.features.messages import Refusal


class Vitals:
    def __init__(self, backend: Backend, role: str) -> None:
        """Starts nothing."""

    def beat(self, ready: bool) -> None:
        """The loop has come round. It is not ready during an outage, or as a scorer without a model."""

    def learned(self, rows: Rows, events: int, refusals: Sequence[Refusal], seconds: float) -> None:
        """A trainer has committed a batch, of which `events` were accepted."""

    def merged(self, deltas: int, version: int, seconds: float) -> None:
        """A merger has published a version."""

    def answered(
        self, rows: Rows, predictions: Sequence[Prediction], refusals: Sequence[Refusal], seconds: float
    ) -> None:
        """A scorer's batch has been acknowledged."""

    def holds(self, version: int, active: bool = True) -> None:
        """The version that a scorer or merger has in memory. A standby merger is not active."""
