"""The tuned weights of a model."""

import msgspec
import numpy as np
from msgspec import Struct

from ..arrays import Bools, Floats

FEWEST_ROWS = 30
"""With fewer, and until the first tuning, `auto` is a plain multinomial and nothing is calibrated."""

THINNER = 2
"""A tuning holds until the thinnest class's share is this many times smaller."""


class Tuning(Struct, frozen=True):
    prior: float = 1.0
    """The weight of the log class frequencies, for an event that has any known feature."""
    blends: dict[str, Floats] = msgspec.field(default_factory=dict)
    """The weights of each field whose family is tuned."""
    fields: dict[str, float] = msgspec.field(default_factory=dict)
    """With `calibrate = true`, one weight for each of the other fields."""
    unit: float = 1.0
    """A typical row's weight."""
    changes: int = -1
    """The state's count of changes when these were fitted, or -1 if they were not."""
    rows: float = 0.0
    """How many rows the state was worth then."""
    thinnest: float = 0.0
    """The smallest class's share of the weight then."""

    def holds_back(self, class_weights: Floats) -> Bools:
        """The classes that are far thinner than any that the blends were fitted on.

        A blend may give such a class every event, so it gets none until the next tuning, which is then due.
        """
        thin: Bools = class_weights < self.thinnest / THINNER * class_weights.sum()
        return thin & (class_weights > 0) if self.blends else np.zeros_like(thin)
