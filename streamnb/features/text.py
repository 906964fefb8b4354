"""The text field: its features are a string's words and their n-grams."""

from typing import Any, ClassVar

from ..bayes.arrays import Keys
from ..bayes.rows import ALL_ONES, Column
from ..config.model import Field
from ..messages.plain_values import plain
from ..messages.refusals import Code, RefusalError, Refused
from .conversion import each, only
from .field_type import Encoded, FieldType
from .ragged import one_each, presence
from .tokens import names_by_key, text_keys

# The most characters that Unicode normalisation makes of one.
_EXPANSION = 18


class TextField(FieldType):
    cell_form = "text"
    json_schema: ClassVar = {"type": ["string", "null"]}

    def __init__(self, field: Field, source: str) -> None:
        super().__init__(field, source)
        self._ngrams, self.repeats = field.ngrams or 1, not field.binary
        self.features_per_character = _EXPANSION * self._ngrams

    def encode(self, values: list[Any], refused: Refused) -> Encoded:
        try:
            present, found = one_each(len(values)).present, text_keys(values, self._ngrams, not self.repeats)
        except TypeError:
            values = values if only(values, str) else each(values, _text_of, self.source, refused)
            texts = [value or "" for value in values]
            present, found = presence(values), text_keys(texts, self._ngrams, not self.repeats)
        return Encoded(Column(present, *found, ALL_ONES))

    def names(self, values: list[Any], keys: Keys, size: int) -> dict[int, str]:
        texts = [text for text in map(plain, values) if isinstance(text, str)]
        return names_by_key(texts, self._ngrams, keys)

    def key_of(self, feature: Any) -> Keys:
        """Of the n-gram that has all of the feature's words."""
        words = len(text_keys([feature], 1, False)[1])
        return text_keys([feature], words or 1, False)[1][words - 1 : words]


def _text_of(value: Any) -> str:
    if not isinstance(value, str):
        raise RefusalError(Code.NOT_A_STRING)
    return value
