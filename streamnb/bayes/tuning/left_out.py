"""Sampled rows that are to be scored as if the model had not learned them."""

import numpy as np
from msgspec import Struct

from ..arrays import Floats, Ints
from ..delta import net
from ..rows import Rows


class LeftOut(Struct, frozen=True):
    rows: Rows
    classes: Ints
    weights: Floats
    """How much of each row is in the state, in the state's own scale."""

    def part(self, first: int, stop: int) -> "LeftOut":
        return LeftOut(self.rows.part(first, stop), self.classes[first:stop], self.weights[first:stop])

    def class_weights(self, gross: Floats, candidates: Ints, scale: float) -> tuple[Floats, Floats]:
        """The candidates' weights without each row, and what was taken off them, both times `scale`."""
        weights = net(gross) * scale
        active = weights[weights > 0]
        # Among classes of equal size, the one that is a row short would give the answer away.
        unequal = len(active) > 0 and active.var() > active.mean() / 4
        taken = (candidates == self.classes[:, None]) * (self.weights * scale * unequal)[:, None]
        return np.maximum(weights[candidates] - taken, 0), taken
