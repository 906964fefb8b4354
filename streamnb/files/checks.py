"""The trainer's checks, made before sending so that a bad row can be reported with its line."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from ..config.service import Config
from ..features.encoder import Encoder
from ..features.registry import Registry
from ..journal.commits import Journal
from ..late_labels import join
from ..messages.events import Events
from ..messages.refusals import Refused
from .read.chunk import Event

# The most characters that normalising makes of one.
_EXPANSION = 18


class Checker:
    def __init__(self, config: Config, journal: Journal, registry: Registry) -> None:
        model = config.model
        self._config, self._journal = config, journal
        self._encoder, self._registry = Encoder(config.settings), registry
        sources = Counter(model.sources.values())
        texts = {source for name, source in model.sources.items() if model.fields[name].type == "text"}
        only_texts = all(field.type in ("text", "category") for field in model.fields.values())
        self._texts = {key for key in texts if sources[key] == 1} if only_texts else set()
        per_character = sum(_EXPANSION * (field.ngrams or 1) for field in model.fields.values())
        self._longest = config.limits.features_per_event // per_character - 1

    def refused(self, events: Sequence[Event]) -> Refused:
        if self._config.feedback.window_s:
            return join.refusals(self._config, self._journal, self._encoder, self._registry, events)
        texts: list[list[Any]] = [[event.get(key) for event in events] for key in self._texts]
        # Tokens matter only to the limit on an event's features, which short texts cannot reach.
        short = all(set(map(type, own)) == {str} and max(map(len, own)) <= self._longest for own in texts)

        def lookup(items: Sequence[Event], key: str) -> list[Any]:
            return [""] * len(items) if short and key in self._texts else [item.get(key) for item in items]

        return self._encoder.labeled(Events(events, lookup), self._registry).refused
