"""Events to rows and deltas. Everything is validated here, once."""

import time
from collections.abc import Mapping
from dataclasses import dataclass

import msgspec
import numpy as np
from msgspec.structs import replace

from ..bayes import sample
from ..bayes.arrays import Bools, Floats, Ints
from ..bayes.delta import Delta
from ..bayes.fold import fold
from ..bayes.rows import Rows, Targets
from ..config.model import Settings
from ..config.section import suggest
from . import columns
from .events import PREVIOUS_LABEL, Events
from .registry import Registry
from .times import event_times, refuse_future
from .values import Refused, name_of, names, numbers, plain, quoted, refuse

LARGEST_WEIGHT = 1e50
# A number list's statistics are dense: classes times its size.
LONGEST_NUMBER_LIST = 65_536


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
        self._declared = {name: field.size for name, field in self._model.fields.items() if field.size}
        self._random = np.random.default_rng(seed)
        self._rows_folded = 0

    def rows(self, events: Events, sizes: Mapping[str, int]) -> tuple[Rows, Refused]:
        """For scoring, with the sizes that the model has. The rows are those of the events not refused."""
        refused: Refused = {}
        encoded = self._encode(events, refused)
        self._check_sizes(encoded, {**sizes, **self._declared}, refused)
        rows = Rows(events.count, {name: one.column for name, one in encoded.items()})
        return rows.take(np.flatnonzero(accepted(events.count, refused))) if refused else rows, refused

    def labeled(self, events: Events, registry: Registry, arrivals_s: Floats | None = None) -> Labeled:
        """For learning. `arrivals_s` stands in for missing event times, and defaults to now."""
        refused: Refused = {}
        labels, new, old = self._labels(events, refused)
        encoded = self._encode(events, refused)
        has_field = Rows(events.count, {name: one.column for name, one in encoded.items()}).has_any_field()
        fields = ", ".join(self._sources.values())
        refuse(
            np.flatnonzero(~has_field),
            lambda _: f"the event has none of the model's fields: {fields}",
            refused,
        )
        weights = self._weights(events, refused)
        times_s = self._times(events, old >= 0, arrivals_s, refused)
        sizes = self._settle_sizes(encoded, weights > 0, registry, refused)
        self._settle_labels(labels, new, old, weights > 0, registry, refused)

        counted = accepted(events.count, refused) & (weights > 0) & (new != old)
        entries = np.flatnonzero(np.concatenate([counted & (new >= 0), counted & (old >= 0)]))
        rows = np.arange(events.count)
        times_s = None if times_s is None else np.tile(times_s, 2)
        targets = Targets(
            labels, np.tile(rows, 2), np.append(new, old), np.append(weights, -weights), times_s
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

    def _labels(self, events: Events, refused: Refused) -> tuple[list[str], Ints, Ints]:
        """The distinct labels, and each event's new and previous one as an index into them, or -1."""
        key = self._model.label
        values, previous = events.values(key), events.values(PREVIOUS_LABEL)
        labels, new = names(values, key, refused)
        old = np.full(events.count, -1)
        if previous.count(None) < events.count:
            more, codes = names(previous, PREVIOUS_LABEL, refused)
            index = {label: i for i, label in enumerate(dict.fromkeys(labels + more))}
            labels, old = list(index), np.array([*map(index.__getitem__, more), -1])[codes]
        refuse(
            np.flatnonzero((new < 0) & (old < 0)),
            lambda _: f'the event has no label: "{key}" is missing or null',
            refused,
        )
        self._refuse_labels([self._label_problem(label) for label in labels], new, old, refused)
        return labels, new, old

    def _label_problem(self, label: str) -> str | None:
        longest, rules = self.settings.limits.label_length, self.settings.labels
        if not label.strip():
            return "the label is empty"
        if len(label) > longest:
            return f"the label has {len(label):,} characters, and limits.label_length is {longest:,}"
        if label.encode(errors="replace").decode() != label:
            return f"the label {quoted(label)} is not valid Unicode"
        if rules.allowed is not None and not {label, rules.rename.get(label)} & set(
            map(name_of, rules.allowed)
        ):
            return f"the label {quoted(label)} is not in labels.allowed. {suggest(label, map(name_of, rules.allowed))}"
        return None

    @staticmethod
    def _refuse_labels(problems: list[str | None], new: Ints, old: Ints, refused: Refused) -> None:
        if any(problems):
            bad = np.array([*map(bool, problems), False])
            refuse(np.flatnonzero(bad[new]), lambda row: str(problems[new[row]]), refused)
            refuse(np.flatnonzero(bad[old]), lambda row: str(problems[old[row]]), refused)

    def _settle_labels(
        self, labels: list[str], new: Ints, old: Ints, weighty: Bools, registry: Registry, refused: Refused
    ) -> None:
        if registry.labels.issuperset(labels):
            return
        counted = accepted(len(new), refused) & weighty
        wanted = [labels[c] for c in np.union1d(new[counted], old[counted]).tolist() if c >= 0]
        if not registry.labels.issuperset(wanted):
            registry.register({}, wanted)
        limit = f"would be one class too many: limits.classes is {registry.max_classes:,}"
        problems = [
            None if label in registry.labels else f"the label {quoted(label)} {limit}" for label in labels
        ]
        self._refuse_labels(problems, np.where(counted, new, -1), np.where(counted, old, -1), refused)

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

    def _settle_sizes(
        self, encoded: dict[str, columns.Encoded], weighty: Bools, registry: Registry, refused: Refused
    ) -> dict[str, int]:
        """A field without a size takes it from the first event that is otherwise sound."""
        while True:
            sizes = {**registry.sizes, **self._declared}
            self._check_sizes(encoded, sizes, refused)
            unsized = {
                name: one.lengths
                for name, one in encoded.items()
                if one.lengths is not None and name not in sizes
            }
            if not unsized:
                return sizes
            offers = (
                accepted(len(weighty), refused)
                & weighty
                & np.logical_or.reduce([n > 0 for n in unsized.values()])
            )
            if not offers.any():
                return sizes
            row = offers.argmax()
            registry.register(
                {name: int(lengths[row]) for name, lengths in unsized.items() if lengths[row]}, ()
            )

    def _check_sizes(
        self, encoded: dict[str, columns.Encoded], sizes: Mapping[str, int], refused: Refused
    ) -> None:
        for name, one in encoded.items():
            if one.lengths is None:
                continue
            source, size = self._sources[name], sizes.get(name)
            if size:
                wrong, rule = (one.lengths != size) & (one.lengths > 0), f"the field's size is {size:,}"
            else:
                longest = LONGEST_NUMBER_LIST if self._model.fields[name].type == "number" else 2**53
                wrong, rule = one.lengths > longest, f"the most is {longest:,}"
            for row in np.flatnonzero(wrong).tolist():
                refused.setdefault(row, f"{source} has {one.lengths[row]:,} numbers, but {rule}")
            if size and one.reaches is not None:
                for row in np.flatnonzero(one.reaches > size).tolist():
                    refused.setdefault(row, f"{source} has the index {one.reaches[row] - 1:,}, but {rule}")


def accepted(count: int, refused: Refused) -> Bools:
    mask = np.ones(count, bool)
    mask[list(refused)] = False
    return mask


def _packed(values: object) -> bytes:
    """Names are a nicety, so a row that is long or that msgpack cannot hold goes without."""
    try:
        packed = msgspec.msgpack.encode(values, enc_hook=plain)
    except (TypeError, ValueError, OverflowError, RecursionError):
        return b""
    return packed if len(packed) <= 8192 else b""
