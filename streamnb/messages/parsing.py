"""One message as plain Python values, in whichever of msgpack and JSON it is written."""

import json
from collections.abc import Callable
from typing import Any

import msgspec

from .quoting import quoted
from .refusals import Code, RefusalError

Read = Callable[[bytes], Any]
"""A message to a map or a list of maps. Raises RefusalError."""

# No msgpack map or list begins with one of these bytes.
_JSON_OPENINGS = frozenset(b"{[ \t\r\n\xef")


def is_json(value: bytes | None) -> bool:
    return value[0] in _JSON_OPENINGS if value else False


def is_framed(value: bytes) -> bool:
    """Whether it begins with a zero byte and a schema's id, as no msgpack map or JSON does."""
    return len(value) >= 5 and value[0] == 0


def parse(value: bytes | None) -> Any:
    """A message as plain Python values. Raises RefusalError."""
    if not value:
        raise RefusalError(Code.TOMBSTONE if value is None else Code.EMPTY_MESSAGE)
    try:
        # Python's own reader takes the NaN that Python's own writer emits, and a byte-order mark.
        return json.loads(value.decode("utf-8-sig")) if is_json(value) else msgspec.msgpack.decode(value)
    except RecursionError:
        raise RefusalError(Code.TOO_DEEP) from None
    except (ValueError, OverflowError, msgspec.DecodeError) as error:
        if is_json(value):
            raise RefusalError(Code.BAD_JSON, error=str(error)) from None
        if is_framed(value):
            raise RefusalError(Code.FRAMED) from None
        raise RefusalError(Code.UNKNOWN_FORMAT, value=quoted(value[:40])) from None


def parse_items(value: bytes | None) -> list[Any]:
    """As `parse`, with a lone event as a list of one."""
    parsed = parse(value)
    return parsed if isinstance(parsed, list) else [parsed]


def list_items(value: bytes) -> list[bytes]:
    """Each event of a readable list as a message of its own, in the same encoding."""
    try:
        decode = msgspec.json.decode if is_json(value) else msgspec.msgpack.decode
        return list(map(bytes, decode(value, type=list[msgspec.Raw])))
    except (msgspec.DecodeError, ValueError, RecursionError):
        return [json.dumps(item).encode() for item in parse(value)]
