"""Messages to events. A message is a msgpack or JSON map, or a list of such maps."""

import json
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from types import GenericAlias
from typing import Annotated, Any

import msgspec
import numpy as np

from ..bayes.arrays import Bools, Ints, runs
from ..config.service import Config
from ..errors import EventError
from .events import Events, keys_read, numeric_keys
from .foreign import Foreign, is_framed
from .gathered import Columns, Gathered, transposed
from .values import Refused, quoted

# In msgpack each of these bytes is a whole message holding one integer, so there is no doubt.
_JSON_OPENINGS = frozenset(b"{[ \t\r\n\xef")
_UNREADABLE = msgspec.DecodeError, ValueError, TypeError, OverflowError, RecursionError
# The objects of so many bytes of messages stay in the cache, and the next ones reuse their memory.
_BYTES_AT_ONCE = 1 << 17


@dataclass(frozen=True)
class Refusal:
    message: int
    """Its index in the batch."""
    index: int | None
    """The event's place in the message, if that is a list."""
    stage: str
    reason: str
    rewritten: bytes | None = None
    """For an event of a list in another format: the whole list as msgpack, to cut the event from."""


@dataclass(frozen=True)
class Decoded:
    events: Events
    messages: Ints
    """For each event, the index of its message."""
    places: Ints
    """For each event, its place in its list, or -1."""
    is_json: Bools
    """For each message."""
    empty_lists: list[int]
    unreadable: list[Refusal]
    rewritten: dict[int, bytes] = field(default_factory=dict)
    """The messages that came in another format, as msgpack."""

    def refusals(self, refused: Refused) -> list[Refusal]:
        """The messages that could not be read and the events that could not be used, in order."""
        refusals = self.unreadable + self.refusals_of(refused, "validate")
        return sorted(refusals, key=lambda refusal: (refusal.message, refusal.index or 0))

    def refusals_of(self, refused: Refused, stage: str) -> list[Refusal]:
        return [
            Refusal(
                int(self.messages[row]),
                None if self.places[row] < 0 else int(self.places[row]),
                stage,
                reason,
                None if self.places[row] < 0 else self.rewritten.get(int(self.messages[row])),
            )
            for row, reason in sorted(refused.items())
        ]


def is_json(value: bytes | None) -> bool:
    return bool(value) and value[0] in _JSON_OPENINGS  # type: ignore[index]


def parse(value: bytes | None) -> Any:
    """A message as plain Python values. Raises ValueError with the reason."""
    if not value:
        raise ValueError(
            "the message has no value (a tombstone)" if value is None else "the message is empty"
        )
    try:
        # Python's own reader takes the NaN that Python's own writer emits, and a byte-order mark.
        return json.loads(value.decode("utf-8-sig")) if is_json(value) else msgspec.msgpack.decode(value)
    except RecursionError:
        raise ValueError("the message is nested too deeply") from None
    except (ValueError, OverflowError, msgspec.DecodeError) as error:
        if is_json(value):
            raise ValueError(f"the message is not valid JSON: {error}") from None
        if is_framed(value):
            raise ValueError(
                "the message looks like Avro or Protobuf framed for a Schema Registry. Set messages.registry."
            ) from None
        raise ValueError(f"the message is neither msgpack nor JSON. It begins {quoted(value[:40])}") from None


def list_items(value: bytes) -> list[bytes]:
    """Each event of a readable list as a message of its own, in the same encoding."""
    try:
        decode = msgspec.json.decode if is_json(value) else msgspec.msgpack.decode
        return list(map(bytes, decode(value, type=list[msgspec.Raw])))
    except (msgspec.DecodeError, ValueError, RecursionError):
        return [json.dumps(item).encode() for item in parse(value)]


class _Shape:
    """Decodes a message into a record, or a list of them, with only these keys. The first may be typed."""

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


@dataclass
class _Outline:
    """What becomes known of a batch's messages as it is read."""

    is_json: Bools
    listed: dict[int, int] = field(default_factory=dict)
    """For each message that is not one event, the number of events that it gave."""
    empty_lists: list[int] = field(default_factory=list)
    unreadable: list[Refusal] = field(default_factory=list)

    def positions(self) -> tuple[Ints, Ints]:
        """Each event's message, and its place in its list."""
        count = len(self.is_json)
        if not self.listed:
            return np.arange(count), np.full(count, -1)
        lengths, firsts, listed = np.ones(count, np.int64), np.full(count, -1), list(self.listed)
        lengths[listed], firsts[listed] = list(self.listed.values()), 0
        messages, places = np.arange(count).repeat(lengths), runs(firsts, lengths)
        skipped: dict[int, list[int]] = {}
        for refusal in self.unreadable:
            if refusal.index is not None:
                skipped.setdefault(refusal.message, []).append(refusal.index)
        for message, indices in skipped.items():
            first, length = np.searchsorted(messages, message), lengths[message]
            places[first : first + length] = np.delete(np.arange(length + len(indices)), indices)
        return messages, places


class Decoder:
    """Decodes straight into records that have only the keys which the model reads."""

    def __init__(self, config: Config, labeled: bool) -> None:
        self._limits = config.limits
        numeric = numeric_keys(config.model, labeled)
        self._keys, self._numeric = (
            list(dict.fromkeys(numeric + keys_read(config.model, labeled))),
            len(numeric),
        )
        self._typed = _Shape(self._keys, len(numeric), self._limits.events_per_list)
        self._untyped = _Shape(self._keys, 0, self._limits.events_per_list) if numeric else self._typed
        other_formats = config.messages.registry or config.messages.decoder_for(labeled)
        self._foreign = Foreign(config.messages, labeled) if other_formats else None

    def decode(
        self, values: Sequence[bytes | None], headers: Callable[[], Sequence[Any]] | None = None
    ) -> Decoded:
        """`[messages]` applies to a topic's messages, which come with a function that gives their headers.

        Raises UnavailableError or DeniedError if a Schema Registry or a decoder cannot do its part.
        """
        if self._foreign and headers:
            return self._decode_foreign(self._foreign, values, headers())
        return self._decode_plain(values)

    def _decode_foreign(
        self, foreign: Foreign, values: Sequence[bytes | None], headers: Sequence[Any]
    ) -> Decoded:
        plain, rewritten, reasons = list(values), {}, {}
        for message, value in enumerate(values):
            try:
                if value and len(value) <= self._limits.message_bytes:  # noqa: SIM102
                    if packed := foreign.rewritten(value, headers[message]):
                        plain[message] = rewritten[message] = packed
            except EventError as error:
                plain[message], reasons[message] = None, str(error)
        decoded = self._decode_plain(plain)
        # Whoever sends another format may have no msgpack, but can read a prediction in JSON.
        decoded.is_json[list(rewritten)] = True
        unreadable = [
            replace(refusal, reason=reasons.get(refusal.message, refusal.reason))
            if refusal.index is None
            else replace(refusal, rewritten=rewritten.get(refusal.message))
            for refusal in decoded.unreadable
        ]
        empty = [message for message in decoded.empty_lists if message not in rewritten]
        return replace(decoded, empty_lists=empty, unreadable=unreadable, rewritten=rewritten)

    def _decode_plain(self, values: Sequence[bytes | None]) -> Decoded:
        gathered, outline = (
            Gathered(self._keys, self._numeric, len(values)),
            _Outline(np.zeros(len(values), bool)),
        )
        first = 0
        while first < len(values):
            stop = first + _BYTES_AT_ONCE // (len(values[first] or b"") + 200) + 1
            part = values[first:stop]
            if (items := self._sound_items(part)) is not None:
                outline.is_json[first:stop] = is_json(part[0])
                gathered.add(self._columns(items, part, first, outline), partial(self._as_sent, part))
            else:
                gathered.add(self._columns(self._items(part, first, outline), part, first, outline))
            first = stop
        return Decoded(
            gathered.events(), *outline.positions(), outline.is_json, outline.empty_lists, outline.unreadable
        )

    def _as_sent(self, values: Sequence[bytes | None]) -> Columns:
        outline = _Outline(np.zeros(len(values), bool))
        return self._columns(self._items(values, 0, outline), values, 0, outline)

    def _sound_items(self, values: Sequence[Any]) -> list[Any] | None:
        """As `_items`, if all are in one encoding and nothing is amiss. Their numbers come as floats."""
        try:
            # Joining is quicker than adding up the lengths.
            if self._typed.usable and len(b"".join(values)) <= self._limits.message_bytes:
                return list(map(self._typed.decoders[is_json(values[0])], values))
        except _UNREADABLE:
            pass
        return None

    def _columns(
        self, items: list[Any], values: Sequence[bytes | None], first: int, outline: _Outline
    ) -> Columns:
        with suppress(TypeError):
            return transposed(items)
        records = []
        for message, (item, value) in enumerate(zip(items, values, strict=True), first):
            if not isinstance(item, list | tuple):
                records.append(item)
            # No event with a field is this short, and refusing millions one by one would exhaust memory.
            elif len(item) > 1000 and len(item) > len(value or b"") // 4:
                reason = "the message is a long list of empty events, not a map or a list of maps with fields"
                outline.unreadable[:] = [one for one in outline.unreadable if one.message != message]
                outline.unreadable.append(Refusal(message, None, "decode", reason))
                outline.listed[message] = 0
            else:
                records += item
                outline.listed[message] = len(item)
                if item == []:
                    outline.empty_lists.append(message)
        return transposed(records)

    def _items(self, values: Sequence[Any], first: int, outline: _Outline) -> list[Any]:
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
                items.append(self._slowly(values[culprit], first + culprit, outline.unreadable))
        return items

    def _slowly(self, value: bytes | None, message: int, unreadable: list[Refusal]) -> Any:
        limits, record = self._limits, self._untyped.record
        try:
            if value and len(value) > limits.message_bytes:
                raise ValueError(
                    f"the message has {len(value):,} bytes, and limits.message_bytes is {limits.message_bytes:,}"
                )
            parsed = parse(value)
            if isinstance(parsed, dict):
                return record(*map(parsed.get, self._keys))
            if not isinstance(parsed, list):
                raise ValueError(f"the message is {quoted(parsed)}, not a map or a list of maps")
            if len(parsed) > limits.events_per_list:
                raise ValueError(
                    f"the list has {len(parsed):,} events, and limits.events_per_list is {limits.events_per_list:,}"
                )
            if parsed and not any(isinstance(item, dict) for item in parsed):
                raise ValueError(f"the message is {quoted(parsed)}, not a map or a list of maps")
        except ValueError as error:
            unreadable.append(Refusal(message, None, "decode", str(error)))
            return ()
        for index, item in enumerate(parsed):
            if not isinstance(item, dict):
                unreadable.append(
                    Refusal(message, index, "decode", f"the event is {quoted(item)}, not a map")
                )
        return [record(*map(item.get, self._keys)) for item in parsed if isinstance(item, dict)]
