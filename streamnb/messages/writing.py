"""Python values to messages, in JSON or msgpack."""

from collections.abc import Callable
from typing import Any

import msgspec

from .plain_values import writable

Encode = Callable[[Any], bytes]
ENCODERS: dict[str, Encode] = {
    "json": msgspec.json.Encoder(enc_hook=writable).encode,
    "msgpack": msgspec.msgpack.Encoder(enc_hook=writable).encode,
}
UNWRITABLE = (ValueError, TypeError, OverflowError, RecursionError)
"""What an encoder raises for a value that its format cannot hold."""
