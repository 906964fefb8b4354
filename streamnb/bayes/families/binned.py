"""The binned family: in each dimension of a number field, a categorical distribution over bins."""

import numpy as np

from ...config.model import Field
from ..arrays import Bools, Floats
from ..rows import BINNED_GROUPS
from ..table.cells import Table
from .multinomial import Multinomial


class Binned(Multinomial):
    """Each dimension is a group, with totals of its own."""

    @staticmethod
    def new_sums(field: Field) -> Table:
        return Table(BINNED_GROUPS, field.size or 0)

    @property
    def _scores_unseen(self) -> bool:
        return self.reading.options.bins is not None

    def _class_totals(self) -> tuple[Floats, Bools]:
        pooled = (self.sums.filled == 0) & self.reading.options.pools
        return np.maximum(self.sums.totals, 0) * self.reading.scale, pooled

    def _total_smoothing(self, smoothing: float) -> Floats:
        bins = self.reading.options.bins
        return np.maximum(self.sums.seen if bins is None else bins, 1.0)[:, None] * smoothing
