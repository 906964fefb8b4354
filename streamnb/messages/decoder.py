"""Messages to events. A message is a msgpack or JSON map, or a list of such maps."""

import json
import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from types import GenericAlias
from typing import Annotated, Any

import msgspec
import numpy as np
from msgspec.structs import replace

from ..config.service import Config
from .collector import Collector, Flawed, MessageContents, Values
from .decoded import Decoded
from .events import keys_read, read_once
from .other_formats import OtherFormats
from .parsing import is_json, parse
from .quoting import quoted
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

    def decode(self, values: Values, headers: Callable[[], Sequence[Any]] | None = None) -> Decoded:
        """Other formats are read only with `headers`, which gives each message's, as a topic's batch does.

        Raises UnavailableError or DeniedError if a Schema Registry or a decoder cannot do its part.
        """
        if self._others and headers:
            return self._decode_others(self._others, values, headers())
        return self._decode_plain(values)

    def _decode_others(self, others: OtherFormats, values: Values, headers: Sequence[Any]) -> Decoded:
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
        decoded.unreadable = [
            replace(refusal, refusal=refusals.get(refusal.message, refusal.refusal))
            if refusal.index is None
            else replace(refusal, rewritten=rewritten.get(refusal.message))
            for refusal in decoded.unreadable
        ]
        decoded.empty_lists = [message for message in decoded.empty_lists if message not in rewritten]
        decoded.rewritten = rewritten
        return decoded

    def _decode_plain(self, values: Values) -> Decoded:
        collector, as_json = Collector(self._keys, self._numeric), np.zeros(len(values), bool)
        first = 0
        while first < len(values):
            stop = first + _BYTES_AT_ONCE // (len(values[first] or b"") + _OBJECT_BYTES) + 1
            part = values[first:stop]
            if contents := self._typed_contents(part):
                as_json[first:stop] = is_json(part[0])
                collector.add(part, contents, partial(self._contents, part))
            else:
                as_json[first:stop] = np.fromiter(map(is_json, part), bool, len(part))
                collector.add(part, self._contents(part))
            first = stop
        return collector.decoded(as_json)

    def _typed_contents(self, values: Sequence[Any]) -> MessageContents | None:
        """The quick form of `_contents`, with numbers as floats. None if encodings are mixed or any is unreadable."""
        with suppress(*_UNREADABLE):
            # Joining is quicker than adding up the lengths.
            if self._typed.usable and len(b"".join(values)) <= self._limits.message_bytes:
                return list(map(self._typed.decoders[is_json(values[0])], values))
        return None

    def _contents(self, values: Sequence[Any]) -> MessageContents:
        contents: MessageContents = []
        shape, most_bytes = self._untyped, self._limits.message_bytes
        rest = iter([value if shape.usable and len(value or b"") <= most_bytes else b"" for value in values])
        while len(contents) < len(values):
            try:
                # What was decoded before an error stays in the list, and the iterator has passed the culprit.
                contents.extend(map(shape.decoders[is_json(values[len(contents)])], rest))
            except _UNREADABLE:
                contents.append(self._parsed(values[len(contents)]))
        return contents

    def _parsed(self, value: bytes | None) -> Any:
        """The content of a message that msgspec would not read."""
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
            maps = [item for item in parsed if isinstance(item, dict)] if isinstance(parsed, list) else []
            if not maps and parsed != []:
                raise RefusalError(Code.MESSAGE_NOT_A_MAP, value=quoted(parsed))
        except RefusalError as error:
            return Flawed({None: error.refusal})
        refusals: dict[int | None, Refusal] = {
            index: Refusal(Code.EVENT_NOT_A_MAP, value=quoted(item))
            for index, item in enumerate(parsed)
            if not isinstance(item, dict)
        }
        return Flawed(refusals, [record(*map(item.get, self._keys)) for item in maps])
