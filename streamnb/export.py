"""A model as a file: a signature, a format version, then a checkpoint's chunks, each with a checksum."""

import os
import secrets
import struct
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from .bayes.model import Model
from .errors import ConfigError, FormatError, StreamnbError
from .store.records import Follower, Progress, chunks

FORMAT_VERSION = 1
_SIGNATURE = b"streamnb model\n"
_FRAME = struct.Struct("<QI")


def write(model: Model, path: str | os.PathLike[str]) -> None:
    """The file appears whole or not at all."""
    target = Path(path)
    partial = target.with_name(f".{target.name}.{secrets.token_hex(4)}")
    try:
        with partial.open("wb") as file:
            file.write(_SIGNATURE + FORMAT_VERSION.to_bytes(2, "little"))
            for chunk in chunks(model, Progress()):
                file.write(_FRAME.pack(len(chunk), zlib.crc32(chunk)) + chunk)
            file.write(_FRAME.pack(0, 0))
            file.flush()
            os.fsync(file.fileno())
        partial.replace(target)
    except OSError as error:
        raise StreamnbError(f"{target}: {error.strerror}") from None
    finally:
        partial.unlink(missing_ok=True)


def read(path: str | os.PathLike[str]) -> Model:
    follower = Follower()
    try:
        with open(path, "rb") as file:
            for chunk in _chunks(file):
                follower.apply(chunk)
        if not follower.model:
            raise FormatError("the file holds no model")
    except OSError as error:
        raise ConfigError(f"{path}: {error.strerror}") from None
    except FormatError as error:
        raise FormatError(f"{path}: {error}") from None
    return follower.model


def _chunks(file: BinaryIO) -> Iterator[bytes]:
    if file.read(len(_SIGNATURE)) != _SIGNATURE:
        raise FormatError("not a model exported by streamnb")
    if (version := int.from_bytes(file.read(2), "little")) > FORMAT_VERSION:
        raise FormatError(
            f"it has format {version}, and this release reads up to {FORMAT_VERSION}. Upgrade streamnb."
        )
    size = os.fstat(file.fileno()).st_size
    while len(frame := file.read(_FRAME.size)) == _FRAME.size:
        length, checksum = _FRAME.unpack(frame)
        if not length:
            return
        if length > size or zlib.crc32(chunk := file.read(length)) != checksum:
            break
        yield chunk
    raise FormatError("the file is damaged or cut short")
