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
from ..errors import ConfigError, FormatError, StreamnbError, require_known_format
from .contents import Chunks, Contents, empty_tables
from .records import FORMAT_VERSION, LABEL_COMMITS, WAITING_LABELS, Carried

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


def _portable(carried: Carried) -> Carried:
    """Late labels belong to one store's ledger and one topic's messages, and mean nothing elsewhere."""
    return {
        table: values for table, values in carried.items() if table not in (WAITING_LABELS, LABEL_COMMITS)
    }


def _frames(model: Model, carried: Carried) -> Iterator[bytes]:
    yield _SIGNATURE + FORMAT_VERSION.to_bytes(2, "little")
    for chunk in Chunks(Contents(model, _portable(carried))):
        yield _FRAME.pack(len(chunk), zlib.crc32(chunk)) + chunk
    yield _FRAME.pack(0, 0)


def _model(file: BinaryIO) -> tuple[Model, Carried]:
    size = file.seek(0, os.SEEK_END)
    file.seek(0)
    if file.read(len(_SIGNATURE)) != _SIGNATURE:
        raise FormatError("not a model exported by streamnb")
    require_known_format(int.from_bytes(file.read(2), "little"), FORMAT_VERSION, "it")
    contents = Contents(carried=empty_tables(carries=True))
    while len(frame := file.read(_FRAME.size)) == _FRAME.size:
        length, checksum = _FRAME.unpack(frame)
        if not length and contents.model and file.tell() == size:
            return contents.model, _portable(contents.carried)
        if not 0 < length < size or zlib.crc32(chunk := file.read(length)) != checksum:
            break
        contents.apply(chunk)
    raise FormatError("the file is damaged or cut short")
