"""What a caller hands the library: one event, any iterable of them, or a DataFrame."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import count, islice
from typing import Any, NamedTuple

import numpy as np

from ..errors import EventError
from . import frames
from .events import Events
from .plain_values import name_of
from .quoting import quoted
from .refusals import Code, Refusal, Refused

Event = Mapping[str, Any]
Many = Iterable[Event] | frames.Frame

BATCH_EVENTS = 20_000


class EventBatch(NamedTuple):
    events: Events
    first: int
    """The place of its first event among all that were given."""
    records: Callable[[], Sequence[Event]]


class PythonEvents:
    """What was passed to one call, read in batches whatever its form."""

    def __init__(self, events: Event | Many) -> None:
        self._events: Any = frames.from_series(events) if frames.is_pandas(events, "Series") else events
        self.is_one = isinstance(self._events, Mapping)
        self.frame: Any = events if frames.is_pandas(events, "DataFrame") else None

    def batches(self) -> Iterator[EventBatch]:
        """At least one, which may be empty. Only the current one is held in memory."""
        if self.is_one:
            yield EventBatch(Events.of([self._events]), 0, lambda: [self._events])
        elif self.frame is not None:
            for first in range(0, max(len(self.frame), 1), BATCH_EVENTS):
                columns = frames.FrameColumns(self.frame.iloc[first : first + BATCH_EVENTS])
                yield EventBatch(columns.events(), first, columns.records)
        elif isinstance(self._events, str | bytes) or not isinstance(self._events, Iterable):
            raise EventError(str(_not_an_event(self._events)))
        else:
            rest = iter(self._events)
            for first in count(0, BATCH_EVENTS):
                items = list(islice(rest, BATCH_EVENTS))
                if not all(issubclass(kind, Mapping) for kind in set(map(type, items))):
                    odd = [row for row, item in enumerate(items) if not isinstance(item, Mapping)]
                    self.raise_first({row: _not_an_event(items[row]) for row in odd}, first)
                if items or not first:
                    yield EventBatch(Events.of(items), first, items.copy)
                if len(items) < BATCH_EVENTS:
                    return

    def raise_first(self, refused: Refused, first: int, outcome: str = "") -> None:
        """Raise EventError for the earliest refusal, if any, of the batch that begins at `first`."""
        if not refused:
            return
        row = min(refused)
        place = "" if self.is_one else f"event {first + row}: "
        if self.frame is not None:
            place = f"the row with index {quoted(self.frame.index[[first + row]].tolist()[0])}: "
        others = f" (at least {len(refused) - 1:,} more were refused)" if len(refused) > 1 else ""
        raise EventError(f"{place}{refused[row]}{others}{outcome}")

    def in_kind(self, answers: list[Any]) -> Any:
        """One answer for one event, and a list for many."""
        return answers[0] if self.is_one else answers


def plain_settings(setting: Any) -> Any:
    """A setting from Python as a file would have it: NumPy's numbers as plain ones, and classes named by text."""
    if isinstance(setting, Mapping):
        return {_key(key): plain_settings(value) for key, value in setting.items()}
    return setting.tolist() if isinstance(setting, np.generic | np.ndarray) else setting


def _key(key: Any) -> Any:
    key = plain_settings(key)
    return name_of(key) if isinstance(key, int | float) and math.isfinite(key) else key


def _not_an_event(value: object) -> Refusal:
    return Refusal(Code.NOT_A_DICT, value=quoted(value))
