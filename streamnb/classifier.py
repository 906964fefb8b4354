"""A model in this process, on the code that the workers run."""

from collections.abc import Iterable, Mapping
from typing import Any, Self, overload

import numpy as np

from .bayes import tuning
from .bayes.arrays import Floats
from .bayes.model import Model
from .bayes.rows import Rows
from .config.model import Settings
from .config.section import build
from .errors import ConfigError, EventError
from .explanation import explain
from .features.encoder import Encoder
from .features.events import Events
from .features.registry import Registry
from .features.values import Refused, quoted
from .theta import Theta

Event = Mapping[str, Any]


class Classifier:
    """Learns from labeled dicts and predicts for others. Classes and features may appear at any time.

    `fields` and the other keywords are the `[model]` table of a configuration; `labels` and `limits` are
    the tables of those names. Each method takes one event or many, and answers in kind.

    >>> model = Classifier({"text": {"type": "text", "family": "multinomial"}})
    >>> _ = model.learn([{"label": "spam", "text": "free prize"}, {"label": "ham", "text": "free lunch"}])
    >>> model.predict({"text": "a prize"})
    'spam'
    >>> round(model.probabilities({"text": "a prize"})["spam"], 3)  # 2/5 against 1/5
    0.667
    """

    def __init__(
        self,
        fields: Mapping[str, Any] | None = None,
        *,
        labels: Mapping[str, Any] = {},
        limits: Mapping[str, Any] = {},
        **model: Any,
    ) -> None:
        tables = {"model": {"fields": fields or {}, **model}, "labels": labels, "limits": limits}
        self._model = Model(build(Settings, tables))
        self._encoder = Encoder(self._model.settings, seed=0)

    def learn(self, events: Event | Iterable[Event]) -> Self:
        """If any event is refused, raises EventError and learns none of them."""
        batch = _batch(events)
        labeled = self._encoder.labeled(batch, self._registry())
        _raise_first(labeled.refused, events)
        if len(labeled.targets.rows):
            self._model.merge(self._encoder.fold(labeled, batch))
            self._model.prune()
        return self

    def merge(self, other: "Classifier") -> Self:
        """Add all that another classifier has learned, as if this one had seen its events too."""
        own, theirs = (one._model.settings.model.fold_settings() for one in (self, other))
        shared = self._model.sizes.keys() & other._model.sizes.keys()
        own |= {f"the size of {name}": self._model.sizes[name] for name in shared}
        theirs |= {f"the size of {name}": other._model.sizes[name] for name in shared}
        if differing := sorted(key for key in own.keys() | theirs.keys() if own.get(key) != theirs.get(key)):
            raise ConfigError(f"the two classifiers count differently: {', '.join(differing)}")
        for piece in list(other._model.state.pieces()):
            self._model.merge(piece)
        self._model.prune()
        return self

    @overload
    def predict(self, events: Event) -> str | None: ...
    @overload
    def predict(self, events: Iterable[Event]) -> list[str | None]: ...
    def predict(self, events: Event | Iterable[Event]) -> Any:
        """The most probable label, or None for an event with none of the model's fields."""
        rows = self._rows(_batch(events), events)
        best = np.where(rows.has_any_field(), self.model.predict(rows).best, -1)
        return _in_kind(np.array([*self.classes, None], object)[best].tolist(), events)

    @overload
    def probabilities(self, events: Event) -> dict[str, float]: ...
    @overload
    def probabilities(self, events: Iterable[Event]) -> list[dict[str, float]]: ...
    def probabilities(self, events: Event | Iterable[Event]) -> Any:
        return self._by_class(
            np.exp(self.model.log_probabilities(self._rows(_batch(events), events))), events
        )

    def explain(self, events: Event | Iterable[Event]) -> Any:
        """An Explanation: what every feature counts for the most probable label against the runner-up."""
        batch = _batch(events)
        return _in_kind(explain(self.model, batch, self._rows(batch, events), shown=None), events)

    def joint_log_likelihood(self, events: Event | Iterable[Event]) -> Any:
        """Each class's score before normalising: the log prior plus each field's log likelihood."""
        return self._by_class(self.model.joint_log_likelihood(self._rows(_batch(events), events)), events)

    @property
    def model(self) -> Model:
        """Tuned when it is read, so that a run of `learn` calls pays for that once."""
        tuning.tune(self._model)
        return self._model

    @property
    def classes(self) -> list[str]:
        """Sorted. The rows of `pi` and `theta` are in this order."""
        return self._model.classes

    @property
    def pi(self) -> Floats:
        """The log prior of each class."""
        return self.model.pi

    @property
    def theta(self) -> dict[str, Theta]:
        return {name: Theta(self.model, name) for name in self.model.settings.model.fields}

    def _registry(self) -> Registry:
        return Registry(self._model.settings.limits.classes, self._model.sizes, self._model.state.labels)

    def _rows(self, batch: Events, events: object) -> Rows:
        rows, refused = self._encoder.rows(batch, self.model.sizes)
        _raise_first(refused, events)
        return rows

    def _by_class(self, table: Floats, events: object) -> Any:
        classes = self.classes
        return _in_kind([dict(zip(classes, row, strict=True)) for row in table.tolist()], events)


def _batch(events: Event | Iterable[Event]) -> Events:
    items = [events] if isinstance(events, Mapping | str) else list(events)
    if not all(issubclass(kind, Mapping) for kind in set(map(type, items))):
        odd = next(item for item in items if not isinstance(item, Mapping))
        raise EventError(f'an event is a dict such as {{"text": "hello"}}, not {quoted(odd)}')
    return Events.of(items)


def _in_kind(answers: list[Any], events: object) -> Any:
    return answers[0] if isinstance(events, Mapping) else answers


def _raise_first(refused: Refused, events: object) -> None:
    if refused:
        row = min(refused)
        others = f" ({len(refused) - 1:,} more were refused)" if len(refused) > 1 else ""
        raise EventError(
            refused[row] if isinstance(events, Mapping) else f"event {row}: {refused[row]}{others}"
        )
