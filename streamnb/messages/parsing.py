"""One message as plain Python values, in whichever of msgpack and JSON it is written."""

import json
from typing import Any

import msgspec

from .foreign import is_framed
from .values import quoted

# In msgpack each of these bytes is a whole message holding one integer, so there is no doubt.
_JSON_OPENINGS = frozenset(b"{[ \t\r\n\xef")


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
