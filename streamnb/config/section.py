"""What every table of the configuration has in common."""

import difflib
import math
import re
import typing
from collections.abc import Iterable, Mapping
from typing import Any, TypeVar

import msgspec

from ..errors import ConfigError


class Section(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """One table. A subclass checks its values in `__post_init__` and raises ValueError."""


class Secret:
    """A setting that may hold a credential. It prints masked; `reveal` is for handing it to a client."""

    def __init__(self, value: str) -> None:
        self._value = value

    def reveal(self) -> str:
        return self._value

    def __repr__(self) -> str:
        return "***"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Secret) and self._value == other._value

    def __hash__(self) -> int:
        return hash(self._value)


S = TypeVar("S", bound=Section)

Duration = str | float
"""What `seconds` takes. `build` checks every setting of this type."""

_UNIT_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}


def seconds(duration: Duration) -> float:
    """A positive duration such as "90s", "15m", "24h" or "7d". A bare number is seconds."""
    if isinstance(duration, str):
        match = re.fullmatch(r"\s*(\d+(?:\.\d+)?)\s*(ms|[smhdw])?\s*", duration.lower())
        length = float(match[1]) * _UNIT_SECONDS[match[2] or "s"] if match else 0.0
    else:
        length = duration
    if not 0 < length < math.inf:
        raise ValueError(f'{duration!r} is not a duration above zero, such as "90s", "15m", "24h" or "7d"')
    return length


def suggest(word: str, known: Iterable[str]) -> str:
    """The end of an error message about an unknown word: the nearest known one, or else all of them."""
    choices = list(known)
    nearest = difflib.get_close_matches(word.lower(), choices, n=1, cutoff=0.6)
    return f'Did you mean "{nearest[0]}"?' if nearest else f"Choose from: {', '.join(choices)}."


def build(kind: type[S], table: Mapping[str, Any], where: str = "") -> S:
    """Validate a parsed table, whose dotted name in the file is `where`. Raises ConfigError."""
    known = {field.name: field.type for field in msgspec.structs.fields(kind) if field.name[0] != "_"}
    values = dict(table)
    for key, value in table.items():
        path = f"{where}.{key}".lstrip(".")
        if key not in known:
            raise ConfigError(f"{path} is not a setting. {suggest(str(key), known)}")
        if isinstance(value, Mapping) and isinstance(known[key], type) and issubclass(known[key], Section):
            values[key] = build(known[key], value, path)
        elif isinstance(value, Mapping) and (item := _section_values(known[key])):
            # A table of tables, where `name = "text"` is short for `name = { type = "text" }`.
            values[key] = {
                name: build(item, entry if isinstance(entry, Mapping) else {"type": entry}, f"{path}.{name}")
                for name, entry in value.items()
            }
        elif typing.get_origin(known[key]) is typing.Literal and value not in typing.get_args(known[key]):
            raise ConfigError(
                f"{path} cannot be {value!r}. {suggest(str(value), typing.get_args(known[key]))}"
            )
    try:
        section = msgspec.convert(values, kind, dec_hook=_secret)
    except msgspec.ValidationError as error:
        problem, _, key = str(error).partition(" - at `$")
        raise ConfigError(f"{(where + key.rstrip('`')).lstrip('.') or 'settings'}: {problem}") from None
    for key, value in values.items():
        if value is not None and known[key] in (Duration, Duration | None):
            try:
                seconds(value)
            except ValueError as error:
                raise ConfigError(f"{where}.{key}: {error}") from None
    return section


def _section_values(annotation: Any) -> type[Section] | None:
    item = typing.get_args(annotation)[-1] if typing.get_origin(annotation) is dict else None
    return item if isinstance(item, type) and issubclass(item, Section) else None


def _secret(kind: type[Secret], value: object) -> Secret:
    if not isinstance(value, str):
        raise TypeError("Expected `str`")
    return kind(value)
