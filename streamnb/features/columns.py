"""A field's values to a column of features, for each type of field."""

from typing import Any

import numpy as np

from ..bayes.arrays import Keys, starts_of
from ..bayes.rows import ALL_ONES, Column
from ..config.model import Field
from ..messages.lists import Encoded, presence, whole
from ..messages.refusals import Code, RefusalError, Refused
from ..messages.values import each, name_of, names, only
from .counts import encode_counts
from .numeric import encode_numbers
from .tokens import name_keys, text_keys

_BOOLEANS = {"True": "true", "TRUE": "true", "False": "false", "FALSE": "false"}


def encode(field: Field, key: str, values: list[Any], refused: Refused) -> Encoded:
    return _ENCODERS[field.type](field, key, values, refused)


def _text_of(value: Any) -> str:
    if not isinstance(value, str):
        raise RefusalError(Code.NOT_A_STRING)
    return value


def _text(field: Field, key: str, values: list[Any], refused: Refused) -> Encoded:
    ngrams, distinct = field.ngrams or 1, bool(field.binary)
    try:
        return Encoded(Column(whole(len(values)).present, *text_keys(values, ngrams, distinct), ALL_ONES))
    except TypeError:
        values = values if only(values, str) else each(values, _text_of, key, refused)
    texts = [value or "" for value in values]
    return Encoded(Column(presence(values), *text_keys(texts, ngrams, distinct), ALL_ONES))


def _category_of(value: Any) -> str:
    if not isinstance(value, str | int) and not (isinstance(value, float) and value.is_integer()):
        raise RefusalError(Code.NOT_A_CATEGORY)
    return name_of(value)


def category_keys(categories: list[str]) -> Keys:
    """A boolean or a whole number is one category, however JSON, pandas or a spreadsheet spelled it."""
    return name_keys([_BOOLEANS.get(name) or _whole(name) for name in categories])


def _whole(name: str) -> str:
    return name[:-2] if name.endswith(".0") and name[:-2].removeprefix("-").isdecimal() else name


def _category(field: Field, key: str, values: list[Any], refused: Refused) -> Encoded:
    distinct, codes = names(values, key, refused, _category_of)
    keys, present, full = category_keys(distinct), codes >= 0, whole(len(values))
    if np.count_nonzero(present) == len(values):
        return Encoded(Column(full.present, full.starts, keys[codes], ALL_ONES))
    return Encoded(Column(present, starts_of(present), keys[codes[present]], ALL_ONES))


_ENCODERS = {"text": _text, "category": _category, "number": encode_numbers, "counts": encode_counts}
