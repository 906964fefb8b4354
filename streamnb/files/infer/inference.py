"""A model's configuration, inferred from a sample of a labeled file."""

import re
from collections import Counter
from collections.abc import Callable
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from ...config.files import FileOptions
from ...config.model import Field, ModelConfig
from ...config.section import suggest
from ...config.spelling import canonical
from ...errors import ConfigError
from ...messages.quoting import argument, listed, quoted
from ..labels import lookalikes
from ..read.cells import CellConverter
from ..read.chunk import Event, cell_of, cells_of
from ..read.columns import ColumnMatcher, loose
from ..read.header import NO_HEADER
from ..read.source import display_name
from ..read.table import events_of
from .column_types import ID, fixed_digits, guess, is_row_id, named_code, named_id
from .sample import FileSample, columns_of, draw
from .toml_text import render

Accuracy = Callable[[ModelConfig, list[Event]], float]
"""The held-out accuracy of a model with these settings on these labeled events, which come shuffled."""

# With fewer rows, or a smaller gain in accuracy, a setting would win by chance.
_FEWEST_TO_EVALUATE = 20
_LEAST_GAIN = 0.005
_FIVE_DIGITS = re.compile(r"[1-9][0-9]{4}")


class Inference(Struct, frozen=True):
    model: ModelConfig
    left_out: dict[str, str]
    """Column to reason."""
    rows: int
    """In the whole file."""
    classes: dict[str, int]
    """Label to its rows in the sample."""
    warnings: list[str]
    toml: str
    """The text of streamnb.toml."""


def infer(
    path: str, options: FileOptions, label: str, accuracy: Accuracy, name: str = "default"
) -> Inference:
    """Read the file once, and choose the fields of the model `name`. Raises ConfigError if it has none."""
    file = display_name(path)
    sample = draw(path, replace(options, ignore=()), label)
    if not sample.events:
        first = "".join(f" Line {line}: {reason}" for line, reason in sample.refused[:1])
        raise ConfigError(f"{file} has no rows to infer a model from.{first}")
    columns = columns_of(sample.events)
    label = _label_column(file, label, list(columns), sample)
    fields, left_out = _fields(columns, label, sample, ColumnMatcher(None, options, True))
    if not fields:
        reasons = "; ".join(f"{quoted(key)}: {why}" for key, why in list(left_out.items())[:12])
        raise ConfigError(f"{file} has no column to learn from besides the label. {reasons}".strip())
    ids = sorted(
        (
            key
            for key, why in left_out.items()
            if why == ID and is_row_id(key, columns[key], key == next(iter(columns)))
        ),
        key=lambda key: (loose(key) != "id", not named_id(key)),
    )
    try:
        model = ModelConfig(name=name, label=label, id=ids[0] if ids else "id", fields=_named(fields))
    except ValueError as problem:
        raise ConfigError(str(problem)) from None

    events, warnings = _events(file, model, options, columns, sample)
    classes = Counter(canonical(cell_of(event[label])) for event in events)
    if not classes:
        raise ConfigError(f"{file}: the label column {quoted(label)} is empty. Name another with --label.")
    warnings += _warnings(label, classes, fields, events)
    warnings += [
        f"--ignore names {quoted(key)}, which {file} does not have."
        for key in options.ignore
        if not any(loose(key) in (loose(column), loose(column.partition(".")[0])) for column in columns)
    ]
    notes: list[str] = []
    if len(events) >= _FEWEST_TO_EVALUATE and len(classes) > 1:
        model, notes = _tuned(model, events, accuracy)
    toml = render(file, model, options, left_out, notes)
    return Inference(model, left_out, sample.rows, dict(classes.most_common()), warnings, toml)


def _label_column(file: str, label: str, names: list[str], sample: FileSample) -> str:
    near = [name for name in names if loose(name) == loose(label)]
    if label in names or near:
        return label if label in names else near[0]
    hint = suggest(label, names)
    if not hint.startswith("Did"):
        hint = f"It has {listed(names)}.{NO_HEADER if sample.delimiter else ''}"
    raise ConfigError(f"{file} has no label column {quoted(label)}. {hint}")


def _fields(
    columns: dict[str, list[Any]], label: str, sample: FileSample, matcher: ColumnMatcher
) -> tuple[dict[str, Field], dict[str, str]]:
    fields, left_out = {}, {}
    for key, values in columns.items():
        if key in (label, ""):
            continue
        if matcher.ignores(key) or matcher.ignores(key.partition(".")[0]):
            left_out[key] = "ignored"
        elif loose(key) == "previous label":
            left_out[key] = "marks a corrected label"
        elif isinstance(found := guess(key, values, sample.delimiter is not None, sample.rows), str):
            left_out[key] = found
        else:
            fields[key] = (
                replace(found, size=_size(values, sample.reaches[key])) if sample.reaches[key] else found
            )
    if not fields:
        # Web addresses and single words look like ids. With no other field, they are taken as text.
        for key in [key for key, why in left_out.items() if why == ID and not named_id(key)]:
            if all(isinstance(value, str | None) for value in columns[key]) and any(
                value and not value.isdecimal() for value in columns[key]
            ):
                fields[key] = Field("text")
                del left_out[key]
    return fields, left_out


def _size(vectors: list[Any], reach: int) -> int:
    stated = (vector.get("size") for vector in vectors if isinstance(vector, dict))
    return max([reach, *(size for size in stated if type(size) is int)])


def _named(fields: dict[str, Field]) -> dict[str, Field]:
    """A nested value is named by its last step, if no other has that name."""
    steps = Counter(path.rpartition(".")[2] for path in fields)
    named = {}
    for path, field in fields.items():
        step = path.rpartition(".")[2]
        is_short = step != path and step.isidentifier() and steps[step] == 1
        named[step if is_short else path] = replace(field, source=path) if is_short else field
    return named


def _events(
    file: str, model: ModelConfig, options: FileOptions, columns: dict[str, list[Any]], sample: FileSample
) -> tuple[list[Event], list[str]]:
    """The sample's labeled rows as `learn` will read them, and warnings about those that it will refuse."""
    matcher = ColumnMatcher(model, options, labeled=True)
    keys = [*matcher.fields, model.label]
    values, bad = [columns[key] for key in keys], dict[int, str]()
    if sample.delimiter:
        converter = CellConverter(file, matcher.kinds, options, sample.delimiter)
        cells = {key: cells_of(columns[key]) for key in keys}
        values, bad = converter.convert(cells, sample.lines.__getitem__)
    refused = sorted(sample.refused + [(sample.lines[row], str(reason)) for row, reason in bad.items()])
    events = [
        event
        for row, event in enumerate(events_of(keys, values))
        if row not in bad and event[model.label] not in (None, "")
    ]
    return events, [f"{file}, line {line}: {reason}" for line, reason in refused[:5]]


def _warnings(label: str, classes: Counter[str], fields: dict[str, Field], events: list[Event]) -> list[str]:
    warnings = lookalikes(classes)
    if len(classes) == 1:
        warnings.append(f"Every row has the label {listed(classes)}, so there is nothing to tell apart yet.")
    elif len(events) >= 50 and len(classes) > 0.5 * len(events):
        warnings.append(
            f"{quoted(label)} has {len(classes):,} values in {len(events):,} rows. Is it the label column?"
        )
    elif len(events) >= 50:
        for key in (
            key for key, field in fields.items() if field.type in ("category", "number") and not field.size
        ):
            pairs = {(event[key], cell_of(event[label])) for event in events}
            if len(pairs) == len(classes) == len({value for value, _ in pairs}):
                warnings.append(
                    f"{quoted(key)} gives the label away. If new rows lack it, pass --ignore {argument(key)}."
                )
    for key in (key for key, field in fields.items() if field.type == "number"):
        if fixed_digits(key, [event[key] for event in events if type(event[key]) in (int, float)]) >= 5:
            warnings.append(
                f"{quoted(key)} is taken for a number, though its values all have the same length. "
                'If they are postcodes or other codes, change its type to "category".'
            )
    for key in (key for key, field in fields.items() if field.type == "category"):
        values = {cell_of(event[key]) for event in events} - {""}
        if values and all(map(_FIVE_DIGITS.fullmatch, values)) and not (named_code(key) or named_id(key)):
            warnings.append(
                f"{quoted(key)} is taken for a category, since its values repeat and have five digits, as "
                'postcodes do. If they are amounts, change its type to "number".'
            )
    return warnings


def _tuned(model: ModelConfig, events: list[Event], accuracy: Accuracy) -> tuple[ModelConfig, list[str]]:
    """The model with the settings that score best on the sample, and notes that say by how much."""
    best, notes = accuracy(model, events), []
    if numeric := [name for name, field in model.fields.items() if field.type == "number"]:
        sources = model.sources
        uneven = [name for name in numeric if _is_uneven([event[sources[name]] for event in events])]
        gaussian, scores = model, {"Gaussian": best}
        choices = {"binned": numeric} | ({"a mix": uneven} if 0 < len(uneven) < len(numeric) else {})
        for choice, names in choices.items():
            binned = {name: replace(gaussian.fields[name], family="binned") for name in names}
            candidate = replace(gaussian, fields=gaussian.fields | binned)
            scores[choice] = accuracy(candidate, events)
            if scores[choice] >= best + _LEAST_GAIN:
                model, best = candidate, scores[choice]
        shown = ", ".join(f"{choice} {score:.1%}" for choice, score in scores.items())
        notes.append(f"Accuracy on {len(events):,} sampled rows, by the numbers' family: {shown}.")
    calibrated = replace(model, calibrate=True)
    if (score := accuracy(calibrated, events)) >= best + _LEAST_GAIN:
        notes.append(f"Calibrating raised the accuracy on the sample from {best:.1%} to {score:.1%}.")
        model = calibrated
    return model, notes


def _is_uneven(values: list[Any]) -> bool:
    """Whether a bell curve is a poor fit: one value is very common, or a tail is long."""
    amounts = sorted(value for value in values if isinstance(value, int | float))
    if not amounts:
        return False
    lowest, low, high, highest = (
        amounts[int((len(amounts) - 1) * share)] for share in (0.01, 0.25, 0.75, 0.99)
    )
    return max(Counter(amounts).values()) > 0.3 * len(amounts) or highest - lowest > 6 * (high - low)
