"""Messages to events. A message is a msgpack or JSON map, or a list of such maps."""

import json
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from types import GenericAlias
from typing import Annotated, Any

import msgspec
import numpy as np

from ..config.service import Config
from .decoded import Decoded, MessageOutline, PlacedRefusal
from .events import keys_read, read_once
from .other_formats import OtherFormats
from .parsing import is_json, parse
from .quoting import quoted
from .record_columns import KeyValues, RecordColumns, transposed
from .refusals import Code, Refusal, RefusalError

_UNREADABLE = msgspec.DecodeError, ValueError, TypeError, OverflowError, RecursionError
# Messages are decoded so many bytes at a time, so that their objects fit in the processor's cache.
_BYTES_AT_ONCE = 1 << 19
_OBJECT_BYTES = 200


class _Shape:
    """Decodes a message into a record, or a list of them, with only these keys. The first `numeric` are floats."""

    def __init__(self, keys: list[str], numeric: int, longest_list: int) -> None:
        attributes = {f"key{i}": key for i, key in enumerate(keys)}
        fields = [(name, float | None, math.nan) for name in list(attributes)[:numeric]]
        others = [(name, Any, None) for name in list(attributes)[numeric:]]
        # msgspec cannot match a key that JSON would escape, so a model that has one takes the slow way.
        self.usable = all(json.dumps(key, ensure_ascii=False)[1:-1] == key for key in keys)
        self.record: Any = msgspec.defstruct(
            "Event", [*fields, *others], rename=attributes if self.usable else None, gc=False
        )
        listed: Any = GenericAlias(list, self.record)
        shape = self.record | Annotated[listed, msgspec.Meta(max_length=longest_list)]
        self.decoders = msgspec.msgpack.Decoder(shape).decode, msgspec.json.Decoder(shape).decode


class Decoder:
    """Decodes straight into records that have only the keys which the model reads."""

    def __init__(self, config: Config, labeled: bool, scalar_sources: Sequence[str] = ()) -> None:
        """The values of `scalar_sources` are expected to be numbers, and go straight into an array."""
        self._limits = config.limits
        numeric = read_once(config.model, labeled, scalar_sources)
        self._keys = list(dict.fromkeys(numeric + keys_read(config.model, labeled)))
        self._numeric = len(numeric)
        self._typed = _Shape(self._keys, len(numeric), self._limits.events_per_list)
        self._untyped = _Shape(self._keys, 0, self._limits.events_per_list) if numeric else self._typed
        other_formats = config.messages.registry or config.messages.decoder_for(labeled)
        self._others = OtherFormats(config.messages, labeled) if other_formats else None

    def decode(
        self, values: Sequence[bytes | None], headers: Callable[[], Sequence[Any]] | None = None
    ) -> Decoded:
        """Other formats are read only with `headers`, which gives each message's, as a topic's batch does.

        Raises UnavailableError or DeniedError if a Schema Registry or a decoder cannot do its part.
        """
        if self._others and headers:
            return self._decode_others(self._others, values, headers())
        return self._decode_plain(values)

    def _decode_others(
        self, others: OtherFormats, values: Sequence[bytes | None], headers: Sequence[Any]
    ) -> Decoded:
        plain, rewritten, refusals = list(values), {}, {}
        for message, value in enumerate(values):
            try:
                if value and len(value) <= self._limits.message_bytes:  # noqa: SIM102
                    if packed := others.rewritten(value, headers[message]):
                        plain[message] = rewritten[message] = packed
            except RefusalError as error:
                plain[message], refusals[message] = None, error.refusal
        decoded = self._decode_plain(plain)
        # Whoever sends another format may have no msgpack, but can read a prediction in JSON.
        decoded.is_json[list(rewritten)] = True
        unreadable = [
            replace(refusal, refusal=refusals.get(refusal.message, refusal.refusal))
            if refusal.index is None
            else replace(refusal, rewritten=rewritten.get(refusal.message))
            for refusal in decoded.unreadable
        ]
        empty = [message for message in decoded.empty_lists if message not in rewritten]
        return replace(decoded, empty_lists=empty, unreadable=unreadable, rewritten=rewritten)

    def _decode_plain(self, values: Sequence[bytes | None]) -> Decoded:
        columns = RecordColumns(self._keys, self._numeric, len(values))
        outline = MessageOutline(np.zeros(len(values), bool))
        first = 0
        while first < len(values):
            stop = first + _BYTES_AT_ONCE // (len(values[first] or b"") + _OBJECT_BYTES) + 1
            part = values[first:stop]
            if (items := self._typed_items(part)) is not None:
                outline.is_json[first:stop] = is_json(part[0])
                columns.add(self._columns(items, part, first, outline), partial(self._as_sent, part))
            else:
                columns.add(self._columns(self._items(part, first, outline), part, first, outline))
            first = stop
        return outline.decoded(columns.events())

    def _as_sent(self, values: Sequence[bytes | None]) -> KeyValues:
        outline = MessageOutline(np.zeros(len(values), bool))
        return self._columns(self._items(values, 0, outline), values, 0, outline)

    def _typed_items(self, values: Sequence[Any]) -> list[Any] | None:
        """The quick form of `_items`, with numbers as floats. None if encodings are mixed or any is unreadable."""
        try:
            # Joining is quicker than adding up the lengths.
            if self._typed.usable and len(b"".join(values)) <= self._limits.message_bytes:
                return list(map(self._typed.decoders[is_json(values[0])], values))
        except _UNREADABLE:
            pass
        return None

    def _columns(
        self, items: list[Any], values: Sequence[bytes | None], first: int, outline: MessageOutline
    ) -> KeyValues:
        """Lay the events of lists end to end with the others, and note in `outline` where each came from."""
        with suppress(TypeError):
            return transposed(items)
        records = []
        for message, (item, value) in enumerate(zip(items, values, strict=True), first):
            if not isinstance(item, list | tuple):
                records.append(item)
            # An event with a field takes four bytes or more. Refusing millions one by one would exhaust memory.
            elif len(item) > 1000 and len(item) > len(value or b"") // 4:
                outline.unreadable[:] = [one for one in outline.unreadable if one.message != message]
                outline.unreadable.append(PlacedRefusal(message, None, "decode", Refusal(Code.EMPTY_EVENTS)))
                outline.listed[message] = 0
            else:
                records += item
                outline.listed[message] = len(item)
                if item == []:
                    outline.empty_lists.append(message)
        return transposed(records)

    def _items(self, values: Sequence[Any], first: int, outline: MessageOutline) -> list[Any]:
        """Each message's record or list of records, or () if it is unreadable."""
        items: list[Any] = []
        shape, encodings = self._untyped, outline.is_json[first : first + len(values)]
        rest: Iterator[Any] = iter(
            [v if shape.usable and len(v or b"") <= self._limits.message_bytes else None for v in values]
        )
        while (done := len(items)) < len(values):
            as_json = is_json(values[done])
            try:
                # What was decoded before an error stays in the list, and the iterator has passed the culprit.
                items.extend(map(shape.decoders[as_json], rest))
                encodings[done:] = as_json
            except _UNREADABLE:
                culprit = len(items)
                encodings[done:culprit], encodings[culprit] = as_json, is_json(values[culprit])
                items.append(self._parsed(values[culprit], first + culprit, outline.unreadable))
        return items

    def _parsed(self, value: bytes | None, message: int, unreadable: list[PlacedRefusal]) -> Any:
        """Read a message that msgspec would not, and record why any of it is refused."""
        limits, record = self._limits, self._untyped.record
        try:
            if value and len(value) > limits.message_bytes:
                raise RefusalError(
                    Code.MESSAGE_TOO_LARGE, what="message", size=len(value), limit=limits.message_bytes
                )
            parsed = parse(value)
            if isinstance(parsed, dict):
                return record(*map(parsed.get, self._keys))
            if isinstance(parsed, list) and len(parsed) > limits.events_per_list:
                raise RefusalError(Code.LIST_TOO_LONG, count=len(parsed), limit=limits.events_per_list)
            if not isinstance(parsed, list) or (
                parsed and not any(isinstance(item, dict) for item in parsed)
            ):
                raise RefusalError(Code.MESSAGE_NOT_A_MAP, value=quoted(parsed))
        except RefusalError as error:
            unreadable.append(PlacedRefusal(message, None, "decode", error.refusal))
            return ()
        for index, item in enumerate(parsed):
            if not isinstance(item, dict):
                unreadable.append(
                    PlacedRefusal(message, index, "decode", Refusal(Code.EVENT_NOT_A_MAP, value=quoted(item)))
                )
        return [record(*map(item.get, self._keys)) for item in parsed if isinstance(item, dict)]
