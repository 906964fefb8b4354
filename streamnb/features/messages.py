"""Messages to events. A message is a msgpack or JSON map, or a list of such maps."""

import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from operator import attrgetter
from types import GenericAlias
from typing import Annotated, Any

import msgspec
import numpy as np

from ..bayes.arrays import Bools, Ints, runs
from ..config.service import Config
from ..errors import EventError
from .events import Events, keys_read
from .foreign import Foreign, Headers, is_framed
from .values import Refused, quoted

# In msgpack each of these bytes is a whole message holding one integer, so there is no doubt.
_JSON_OPENINGS = frozenset(b"{[ \t\r\n\xef")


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


class Decoder:
    """Decodes straight into records that have only the keys which the model reads."""

    def __init__(self, config: Config, labeled: bool) -> None:
        self._limits = config.limits
        self._keys = keys_read(config.model, labeled)
        attributes = {f"key{i}": key for i, key in enumerate(self._keys)}
        self._getters = {key: attrgetter(attribute) for attribute, key in attributes.items()}
        # msgspec cannot match a key that JSON would escape, so a model that has one takes the slow way.
        self._fast = all(json.dumps(key, ensure_ascii=False)[1:-1] == key for key in self._keys)
        fields = [(attribute, Any, None) for attribute in attributes]
        self._record: Any = msgspec.defstruct(
            "Event", fields, rename=attributes if self._fast else None, gc=False
        )
        listed: Any = GenericAlias(list, self._record)
        shape = self._record | Annotated[listed, msgspec.Meta(max_length=self._limits.events_per_list)]
        self._decoders = msgspec.msgpack.Decoder(shape).decode, msgspec.json.Decoder(shape).decode
        other_formats = config.messages.registry or config.messages.decoder_for(labeled)
        self._foreign = Foreign(config.messages, labeled) if other_formats else None

    def decode(
        self, values: Sequence[bytes | None], headers: Callable[[], Sequence[Headers]] | None = None
    ) -> Decoded:
        """`[messages]` applies to a topic's messages, which come with a function that gives their headers.

        Raises UnavailableError or DeniedError if a Schema Registry or a decoder cannot do its part.
        """
        if self._foreign and headers:
            return self._decode_foreign(self._foreign, values, headers())
        return self._decode_plain(values)

    def _decode_foreign(
        self, foreign: Foreign, values: Sequence[bytes | None], headers: Sequence[Headers]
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
        unreadable: list[Refusal] = []
        items, encodings = self._items(values, unreadable)
        count = len(items)
        if set(map(type, items)) <= {self._record}:
            records, messages, places, empty = items, np.arange(count), np.full(count, -1), []
        else:
            for message, item in enumerate(items):
                # No event with a field is this short, and refusing millions one by one would exhaust memory.
                if type(item) is list and len(item) > max(1000, len(values[message] or b"") // 4):
                    reason = (
                        "the message is a long list of empty events, not a map or a list of maps with fields"
                    )
                    items[message] = ()
                    unreadable[:] = [refusal for refusal in unreadable if refusal.message != message]
                    unreadable.append(Refusal(message, None, "decode", reason))
            skipped: dict[int, list[int]] = {}
            listed = np.array([type(item) is not self._record for item in items], bool)
            groups = [(item,) if type(item) is self._record else item for item in items]
            lengths = np.fromiter(map(len, groups), np.int64, count)
            records, messages = list(chain.from_iterable(groups)), np.repeat(np.arange(count), lengths)
            places = runs(np.where(listed, 0, -1), lengths)
            for refusal in unreadable:
                if refusal.index is not None:
                    skipped.setdefault(refusal.message, []).append(refusal.index)
            for message, indices in skipped.items():
                first = np.searchsorted(messages, message)
                places[first : first + lengths[message]] = np.delete(
                    np.arange(lengths[message] + len(indices)), indices
                )
            empty = [message for message in np.flatnonzero(lengths == 0).tolist() if items[message] == []]
        events = Events(records, lambda chosen, key: list(map(self._getters[key], chosen)))
        return Decoded(events, messages, places, encodings, empty, unreadable)

    def _items(self, values: Sequence[Any], unreadable: list[Refusal]) -> tuple[list[Any], Bools]:
        """Each message's record or list of records, or () if it is unreadable; and whether it is JSON."""
        items: list[Any] = []
        encodings = np.zeros(len(values), bool)
        rest: Iterator[Any]
        if not self._fast or max(map(len, filter(None, values)), default=0) > self._limits.message_bytes:
            hidden = [
                v if self._fast and len(v or b"") <= self._limits.message_bytes else None for v in values
            ]
            rest = iter(hidden)
        else:
            rest = iter(values)
        while (first := len(items)) < len(values):
            as_json = is_json(values[first])
            try:
                # What was decoded before an error stays in the list, and the iterator has passed the culprit.
                items.extend(map(self._decoders[as_json], rest))
                encodings[first:] = as_json
            except (msgspec.DecodeError, ValueError, TypeError, OverflowError, RecursionError):
                culprit = len(items)
                encodings[first:culprit], encodings[culprit] = as_json, is_json(values[culprit])
                items.append(self._slowly(values[culprit], culprit, unreadable))
        return items, encodings

    def _slowly(self, value: bytes | None, message: int, unreadable: list[Refusal]) -> Any:
        limits = self._limits
        try:
            if value and len(value) > limits.message_bytes:
                raise ValueError(
                    f"the message has {len(value):,} bytes, and limits.message_bytes is {limits.message_bytes:,}"
                )
            parsed = parse(value)
            if isinstance(parsed, dict):
                return self._record(*map(parsed.get, self._keys))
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
        return [self._record(*map(item.get, self._keys)) for item in parsed if isinstance(item, dict)]
