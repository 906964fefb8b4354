"""From keys back to the features that people would recognise."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from ..bayes.arrays import Keys
from ..bayes.rows import BINNED_GROUPS
from ..config.model import Field
from ..messages.values import name_of, plain
from .columns import category_keys
from .numeric import bin_name
from .tokens import name_keys, names_by_key


def feature_names(field: Field, values: list[Any], keys: Keys, size: int) -> dict[int, str]:
    """Names for `keys`, or if there are none, for all that these values of a field give.

    A number field's keys speak for themselves.
    """
    if field.type == "number":
        named = {}
        for key in set(keys.tolist()):
            place = f"[{key & BINNED_GROUPS}]" if size > 1 else ""
            named[key] = f"{place} {bin_name(key)}".strip() if field.family == "binned" else place
        return named
    values = [value for value in map(plain, values) if value is not None]
    if field.type == "text":
        return names_by_key([value for value in values if isinstance(value, str)], field.ngrams or 1, keys)
    names: set[str] = set()
    for value in values:
        with suppress(ValueError):
            names.update(map(name_of, [value] if field.type == "category" else _counted(value)))
    hashed = category_keys if field.type == "category" else name_keys
    shown = [name.encode(errors="replace").decode() for name in names]
    return dict(zip(hashed(list(names)).tolist(), shown, strict=True))


def _counted(value: Any) -> Any:
    if not isinstance(value, Mapping):
        return range(len(value))
    indices = plain(value.get("indices"))
    return indices if isinstance(indices, list) else value
