"""A model as a file: a signature, a format version, then a checkpoint's chunks, each with a checksum."""

import io
import os
import secrets
import struct
import zlib
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from ..bayes.model import Model
from ..errors import ConfigError, FormatError, StreamnbError
from .contents import Chunks, Contents
from .records import WAITING_LABELS, Carried

FORMAT_VERSION = 1
_SIGNATURE = b"streamnb model\n"
_FRAME = struct.Struct("<QI")


def write(model: Model, path: str | os.PathLike[str], carried: Carried | None = None) -> None:
    """The file appears whole or not at all."""
    target = Path(path)
    partial = target.parent / f".{target.name}.{secrets.token_hex(4)}"
    try:
        with partial.open("wb") as file:
            file.writelines(_frames(model, carried or {}))
            file.flush()
            os.fsync(file.fileno())
        partial.replace(target)
    except OSError as error:
        raise StreamnbError(f"{target}: {error.strerror}") from None
    finally:
        with suppress(OSError):
            partial.unlink()


def read(path: str | os.PathLike[str]) -> Model:
    return read_whole(path)[0]


def read_whole(path: str | os.PathLike[str]) -> tuple[Model, Carried]:
    try:
        with open(path, "rb") as file:
            return _model(file)
    except OSError as error:
        raise ConfigError(f"{path}: {error.strerror or error}") from None
    except FormatError as error:
        raise FormatError(f"{path}: {error}") from None


def dumps(model: Model) -> bytes:
    return b"".join(_frames(model, {}))


def loads(data: bytes) -> Model:
    return _model(io.BytesIO(data))[0]


def _frames(model: Model, carried: Carried) -> Iterator[bytes]:
    contents = Contents(model)
    # A waiting label belongs to a message of this model's topic, and means nothing elsewhere.
    contents.carried = {table: values for table, values in carried.items() if table != WAITING_LABELS}
    yield _SIGNATURE + FORMAT_VERSION.to_bytes(2, "little")
    for chunk in Chunks(contents):
        yield _FRAME.pack(len(chunk), zlib.crc32(chunk)) + chunk
    yield _FRAME.pack(0, 0)


def _model(file: BinaryIO) -> tuple[Model, Carried]:
    size = file.seek(0, os.SEEK_END)
    file.seek(0)
    if file.read(len(_SIGNATURE)) != _SIGNATURE:
        raise FormatError("not a model exported by streamnb")
    if (version := int.from_bytes(file.read(2), "little")) > FORMAT_VERSION:
        raise FormatError(
            f"it has format {version}, and this release reads up to {FORMAT_VERSION}. Upgrade streamnb."
        )
    contents = Contents(carries=True)
    while len(frame := file.read(_FRAME.size)) == _FRAME.size:
        length, checksum = _FRAME.unpack(frame)
        if not length and contents.model and file.tell() == size:
            return contents.model, contents.carried | {WAITING_LABELS: {}}
        if not 0 < length < size or zlib.crc32(chunk := file.read(length)) != checksum:
            break
        contents.apply(chunk)
    raise FormatError("the file is damaged or cut short")
