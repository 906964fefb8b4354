"""Messages in other formats, rewritten as msgpack so that one decoder reads them all."""

import importlib
import os
import sys
from collections.abc import Callable, Iterable
from functools import partial, reduce
from typing import Any

import msgspec

from ..config.messages import PLAIN_HEADER, MessagesConfig
from ..errors import ConfigError, EventError, StreamnbError, UnavailableError
from .parsing import Read, is_framed
from .plain_values import writable
from .quoting import described, quoted
from .refusals import Code, RefusalError
from .writing import UNWRITABLE


class OtherFormats:
    """The Schema Registry and the decoder that `[messages]` names."""

    def __init__(self, config: MessagesConfig, labeled: bool) -> None:
        name = config.decoder_for(labeled)
        self._custom = partial(_run_decoder, _imported(name), name) if name else None
        self._framed = _registry(config) if config.registry else None
        # Avro's logical types become what a JSON sender would have written, and a timestamp stays one.
        self._encode = msgspec.msgpack.Encoder(enc_hook=writable, decimal_format="number").encode

    def rewritten(self, value: bytes, headers: Iterable[tuple[str, object]] | None) -> bytes | None:
        """None for a message that is to be read as it stands. Raises RefusalError to refuse it."""
        if self._framed and is_framed(value):
            content = self._framed(value)
        elif self._custom and not any(name == PLAIN_HEADER[0] for name, _ in headers or ()):
            content = self._custom(value)
        else:
            return None
        try:
            packed = self._encode(content)
        except UNWRITABLE as error:
            raise RefusalError(Code.DECODED_NO_EVENT, error=str(error)) from None
        # A lone small integer would be taken for the beginning of JSON.
        if len(packed) == 1 and not isinstance(content, dict | list):
            raise RefusalError(Code.DECODED_NOT_A_MAP, value=quoted(content))
        return packed


def _registry(config: MessagesConfig) -> Read:
    try:
        from .schemas import SchemaReader
    except ImportError as error:
        raise ConfigError(
            f'messages.registry needs the package {error.name}. In streamnb\'s folder: pip install ".[registry]"'
        ) from None
    return SchemaReader(config).read


def _imported(name: str) -> Callable[[bytes], Any]:
    module, _, path = name.partition(":")
    # Last, so that a file in the working folder shadows no installed module.
    if os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())
    try:
        function: Any = reduce(getattr, path.split("."), importlib.import_module(module))
    except Exception as error:
        raise ConfigError(
            f'messages.decoder "{name}" cannot be loaded: {described(error)}. '
            "Modules are looked for on PYTHONPATH, among installed packages and in the working folder."
        ) from None
    if not callable(function):
        raise ConfigError(f'messages.decoder "{name}" is {quoted(function)}, not a function')
    return function  # type: ignore[no-any-return]


def _run_decoder(function: Callable[[bytes], Any], name: str, value: bytes) -> Any:
    try:
        return function(value)
    except EventError as error:
        raise RefusalError(Code.DECODER_REFUSED, reason=str(error)) from None
    except StreamnbError:
        raise
    except (ConnectionError, TimeoutError) as error:
        raise UnavailableError(f"the decoder {name}: {described(error)}") from None
    except (NameError, ImportError, MemoryError) as error:
        # These are faults of the decoder, so refusing the message would only hide them.
        raise StreamnbError(f"the decoder {name} is broken: {described(error)}") from None
    except Exception as error:
        reason = f"the decoder refused the message: {described(error)}"
        raise RefusalError(Code.DECODER_REFUSED, reason=reason) from None
