"""Checking events as a trainer will, before any of them is sent."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress

from ..config.model import ModelConfig
from ..config.service import Config
from ..features.encoder import Encoder
from ..features.field_types import field_types
from ..features.registry import Registry
from ..journal.commits import Journal
from ..journal.header import Header
from ..journal.registry import SharedRegistry
from ..messages.events import Events, read_once
from ..messages.python_events import Event
from ..messages.refusals import Refused
from ..store.protocol import Conflict

Recheck = Callable[[Sequence[Event], Refused, Registry], Refused]
"""A second look at events of which some were refused, as late labels are. Returns those that stay refused."""


class _KnownRegistry(Registry):
    """The classes and sizes that a sender knows of. It asks the store only about new ones."""

    def __init__(self, journal: Journal, max_classes: int, writes: bool) -> None:
        super().__init__(max_classes)
        self._journal, self._writes = journal, writes
        self._shared: SharedRegistry | None = None
        self.generation: str | None = None

    def register(self, sizes: Mapping[str, int], labels: Iterable[str]) -> None:
        labels = list(labels)
        while header := self._journal.header():
            if not self._shared or header.generation != self.generation:
                if self._shared:
                    self.sizes, self.labels = {}, set()
                self._shared = SharedRegistry(self._journal, header, self.max_classes)
                self.generation = header.generation
            self._shared.max_classes = self.max_classes
            with suppress(Conflict):
                self._shared.register(*(sizes, labels) if self._writes else ({}, ()))
                self.sizes |= self._shared.sizes
                self.labels |= self._shared.labels
                break
        super().register(sizes, labels)


class _TrialRegistry(Registry):
    """Foresees what would be registered, and changes nothing for any other request."""

    def __init__(self, known: Registry) -> None:
        super().__init__(known.max_classes, known.sizes, known.labels)
        self._known = known

    def register(self, sizes: Mapping[str, int], labels: Iterable[str]) -> None:
        self._known.register({}, ())
        self.sizes |= self._known.sizes
        self.labels |= self._known.labels
        super().register(sizes, labels)


class Validator:
    """A file's rows go through `refused_rows`. A request's go through `refused` with one `trial`, then `claim`.

    New classes and sizes are claimed in the store, or with `writes` false only in this object's memory.
    """

    def __init__(
        self, config: Config, journal: Journal, recheck: Recheck | None = None, writes: bool = True
    ) -> None:
        self.config = config
        self._encoder, self._recheck = Encoder(config.settings), recheck
        self._known = _KnownRegistry(journal, config.limits.classes, writes)
        self._known.register({}, ())
        self._texts, self._short_length = _texts_to_skip(config.model, config.limits.features_per_event)

    def follow(self, header: Header | None) -> None:
        """Take this header's sizes, or catch up with the store if the model has started over."""
        if header and header.generation == self._known.generation:
            self._known.sizes |= header.sizes
        elif header:
            self._known.register({}, ())

    def refused_rows(self, rows: Sequence[Event]) -> Refused:
        """The sound rows claim their classes and sizes, whatever becomes of the others."""
        return self.refused(Events.of(rows), lambda: rows, self._known)

    def trial(self) -> Registry:
        return _TrialRegistry(self._known)

    def refused(self, events: Events, as_maps: Callable[[], Sequence[Event]], trial: Registry) -> Refused:
        refused = self._encoder.labeled(self._without_short_texts(events), trial).refused
        return self._recheck(as_maps(), refused, trial) if refused and self._recheck else refused

    def claim(self, trial: Registry) -> bool:
        """For a request that is sound throughout. False if another sender came first, so check it again."""
        known = self._known
        if trial.labels <= known.labels and trial.sizes.items() <= known.sizes.items():
            return True
        known.max_classes = trial.max_classes
        known.register(trial.sizes, trial.labels - known.labels)
        return trial.labels <= known.labels and trial.sizes.items() <= known.sizes.items()

    def refused_unlabeled(self, events: Events) -> Refused:
        """What a scorer would refuse."""
        return self._encoder.rows(self._without_short_texts(events), self._known.sizes)[1]

    def _without_short_texts(self, events: Events) -> Events:
        """Tokens matter only to limits.features_per_event, which short texts cannot reach."""
        texts = list(map(events.values, self._texts))
        if not texts or any(
            set(map(type, own)) != {str} or max(map(len, own)) > self._short_length for own in texts
        ):
            return events
        blank = [""] * events.count
        return Events(blank, lambda _, path: blank if path in self._texts else events.values(path))


def _texts_to_skip(model: ModelConfig, most_features: int) -> tuple[set[str], int]:
    """The text fields' keys that nothing else reads, and the length below which they cannot pass the limit."""
    types = field_types(model).values()
    texts = [one.source for one in types if one.features_per_character]
    if not texts or any(one.features_per_character is None for one in types):
        return set(), 0
    per_character = sum(one.features_per_character or 0 for one in types)
    return set(read_once(model, True, texts)), (most_features - len(types)) // per_character
