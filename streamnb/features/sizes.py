"""The sizes of list fields: declared, or else taken from the first sound event, and then enforced."""

from collections.abc import Mapping

import numpy as np

from ..bayes.arrays import Bools
from ..messages.refusals import Code, Refusal, Refused, accepted
from .field_type import Encoded, FieldType
from .registry import Registry

# The most classes times dimensions, over the fields whose family keeps sums for each of both.
MOST_MOMENTS = 1 << 22


class Sizes:
    def __init__(self, types: Mapping[str, FieldType]) -> None:
        self._types = types
        self._declared = {name: one.field.size for name, one in types.items() if one.field.size}
        self._dense = [name for name, one in types.items() if one.field.traits.dense]

    def settle(
        self, encoded: dict[str, Encoded], weighty: Bools, registry: Registry, refused: Refused
    ) -> dict[str, int]:
        """Register the sizes that these events are the first to give, and return all that are known.

        `weighty` marks the events with a weight above zero. Another trainer may win, so each size is checked again.
        """
        while True:
            sizes = self.check(encoded, registry.sizes, refused, len(registry.labels))
            unsized = {
                name: one.lengths
                for name, one in encoded.items()
                if one.lengths is not None and name not in sizes
            }
            if not unsized:
                return sizes
            offers = np.logical_or.reduce([lengths > 0 for lengths in unsized.values()])
            offers &= accepted(len(weighty), refused) & weighty
            if not offers.any():
                return sizes
            row = offers.argmax()
            registry.register(
                {name: int(lengths[row]) for name, lengths in unsized.items() if lengths[row]}, ()
            )

    def check(
        self, encoded: dict[str, Encoded], registered: Mapping[str, int], refused: Refused, classes: int = 0
    ) -> dict[str, int]:
        """Refuse the events that do not fit, and return the sizes that they were checked against."""
        sizes = {**registered, **self._declared}
        for name, one in encoded.items():
            if one.lengths is None or (one.scalar and sizes.get(name) == 1):
                continue
            source, size = self._types[name].source, sizes.get(name)
            if size:
                wrong, rule, longest = (one.lengths != size) & (one.lengths > 0), "the field's size", size
            else:
                longest = self._types[name].largest_size
                if name in self._dense:
                    longest = min(longest, MOST_MOMENTS // max(classes, 1))
                wrong, rule = one.lengths > longest, "the most"
            for row in wrong.nonzero()[0].tolist():
                refused.setdefault(
                    row, Refusal(Code.WRONG_LENGTH, source, count=one.lengths[row], rule=rule, limit=longest)
                )
            if size and one.reaches is not None:
                for row in np.flatnonzero(one.reaches > size).tolist():
                    refused.setdefault(
                        row, Refusal(Code.INDEX_PAST_SIZE, source, index=one.reaches[row] - 1, limit=size)
                    )
        return sizes

    def most_classes(self, sizes: Mapping[str, int]) -> int:
        dimensions = sum(sizes.get(name, 0) for name in self._dense)
        return max(MOST_MOMENTS // max(dimensions, 1), 2)
