"""Events to rows and deltas. Everything is validated on the way, once."""

import time
from collections.abc import Mapping
from dataclasses import dataclass

import msgspec
import numpy as np
from msgspec.structs import replace

from ..bayes import sample
from ..bayes.arrays import Bools, Floats
from ..bayes.delta import Delta
from ..bayes.fold import fold
from ..bayes.rows import Rows, Targets
from ..config.model import Settings
from . import columns
from .events import Events
from .labels import Labels
from .registry import Registry
from .sizes import Sizes
from .times import event_times, refuse_future
from .values import Refused, accepted, numbers, plain, quoted, refuse

LARGEST_WEIGHT = 1e50


@dataclass(frozen=True)
class Labeled:
    """Labeled events, ready to fold. `targets` names only rows that were accepted."""

    rows: Rows
    targets: Targets
    refused: Refused


class Encoder:
    def __init__(self, settings: Settings, seed: int | None = None) -> None:
        self.settings = settings
        self._model = settings.model
        self._sources = {name: field.source or name for name, field in self._model.fields.items()}
        self._sizes = Sizes(self._model)
        self._random = np.random.default_rng(seed)
        self._rows_folded = 0

    def rows(self, events: Events, sizes: Mapping[str, int]) -> tuple[Rows, Refused]:
        """For scoring, with the sizes that the model has. The rows are those of the events not refused."""
        refused: Refused = {}
        encoded = self._encode(events, refused)
        self._sizes.check(encoded, sizes, refused)
        rows = Rows(events.count, {name: one.column for name, one in encoded.items()})
        return rows.take(np.flatnonzero(accepted(events.count, refused))) if refused else rows, refused

    def labeled(self, events: Events, registry: Registry, arrivals_s: Floats | None = None) -> Labeled:
        """For learning. `arrivals_s` stands in for missing event times, and defaults to now."""
        refused: Refused = {}
        labels = Labels(events, self.settings, refused)
        encoded = self._encode(events, refused)
        has_field = Rows(events.count, {name: one.column for name, one in encoded.items()}).has_any_field()
        reason = f"the event has none of the model's fields: {', '.join(self._sources.values())}"
        refuse(np.flatnonzero(~has_field), lambda _: reason, refused)
        weights = self._weights(events, refused)
        times_s = self._times(events, labels.old >= 0, arrivals_s, refused)
        sizes = self._sizes.settle(encoded, weights > 0, registry, refused)
        registry.max_classes = min(self.settings.limits.classes, self._sizes.most_classes(sizes))
        labels.admit(accepted(events.count, refused) & (weights > 0), registry)

        new, old = labels.new, labels.old
        counted = accepted(events.count, refused) & (weights > 0) & (new != old)
        entries = np.flatnonzero(np.concatenate([counted & (new >= 0), counted & (old >= 0)]))
        rows = np.arange(events.count)
        times_s = None if times_s is None else np.tile(times_s, 2)
        targets = Targets(
            labels.names, np.tile(rows, 2), np.append(new, old), np.append(weights, -weights), times_s
        ).take(entries)
        sized = {name: replace(one.column, size=sizes.get(name, 0)) for name, one in encoded.items()}
        return Labeled(Rows(events.count, sized), targets, refused)

    def fold(self, labeled: Labeled, events: Events | None = None) -> Delta:
        """The delta of the accepted events, with a sample of them. `events` gives the sample its names."""
        rows, targets = labeled.rows, labeled.targets
        chosen, ranks = sample.draw(rows, targets, self._model.half_life_s, self._rows_folded, self._random)
        self._rows_folded += len(targets.rows)
        picked = targets.rows[chosen]
        drawn = sample.Sample(
            rows.take(picked),
            [targets.labels[c] for c in targets.classes[chosen].tolist()],
            targets.weights[chosen],
            np.zeros(len(chosen)) if targets.times_s is None else targets.times_s[chosen],
            ranks,
            self._field_values(events, picked.tolist())
            if events and self._model.keep_names
            else [b""] * len(picked),
        )
        return fold(self._model, rows, targets, drawn if len(chosen) else None)

    def _field_values(self, events: Events, rows: list[int]) -> list[bytes]:
        chosen = events.take(rows)
        named = [name for name, field in self._model.fields.items() if field.type != "number"]
        values = [chosen.values(self._sources[name]) for name in named]
        return [
            _packed(dict(zip(named, [column[i] for column in values], strict=True))) for i in range(len(rows))
        ]

    def _encode(self, events: Events, refused: Refused) -> dict[str, columns.Encoded]:
        encoded = {
            name: columns.encode(self._model.fields[name], source, events.values(source), refused)
            for name, source in self._sources.items()
        }
        limit = self.settings.limits.features_per_event
        if sum(len(one.column.keys) for one in encoded.values()) > limit:
            features = np.sum([np.diff(one.column.starts) for one in encoded.values()], axis=0)
            refuse(
                np.flatnonzero(features > limit),
                lambda row: (
                    f"the event has {features[row]:,} features, and limits.features_per_event is {limit:,}"
                ),
                refused,
            )
        return encoded

    def _weights(self, events: Events, refused: Refused) -> Floats:
        key = self._model.weight
        if key is None:
            return np.ones(events.count)
        values = events.values(key)
        weights = numbers(values, key, refused)
        weights[np.array([value is None for value in values], bool)] = 1
        refuse(
            np.flatnonzero(~((weights >= 0) & (weights <= LARGEST_WEIGHT))),
            lambda row: f"{key} is {quoted(values[row])}, but a weight must be from 0 to {LARGEST_WEIGHT:g}",
            refused,
        )
        return weights

    def _times(
        self, events: Events, corrects: Bools, arrivals_s: Floats | None, refused: Refused
    ) -> Floats | None:
        half_life_s, key = self._model.half_life_s, self._model.time
        if half_life_s is None:
            return None
        times_s = event_times(events.values(key), key, refused) if key else np.full(events.count, np.nan)
        why = "with a half-life, a correction needs the time of the event that it corrects, under the key model.time"
        refuse(np.flatnonzero(corrects & np.isnan(times_s)), lambda _: why, refused)
        now_s = time.time()
        times_s = np.where(np.isnan(times_s), now_s if arrivals_s is None else arrivals_s, times_s)
        refuse_future(times_s, now_s, half_life_s, refused)
        return times_s


def _packed(values: object) -> bytes:
    """Names are a nicety, so a row that is long or that msgpack cannot hold goes without."""
    try:
        packed = msgspec.msgpack.encode(values, enc_hook=plain)
    except (TypeError, ValueError, OverflowError, RecursionError):
        return b""
    return packed if len(packed) <= 8192 else b""
