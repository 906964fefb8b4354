"""A file, gzip file or pipe as blocks of bytes, of text or of lines."""

import codecs
import io
import os
import select
import stat
import sys
import time
import zlib
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import BinaryIO

from ...errors import ConfigError, StreamnbError
from .chunk import CHUNK_ROWS, ROW_CHARACTERS

BLOCK_BYTES = 1 << 20
_PIPE_WAIT_S = 0.2
_MAGIC_BYTES = 4
_MOST_CHECKED_BYTES = 1 << 30

OVERLONG = "\0overlong\0"
"""Stands in for a line past the limit, which is never held in memory."""

Lines = tuple[int, list[str]]
"""The number of the first line, and consecutive lines without their endings."""


def display_name(path: str) -> str:
    return "standard input" if path == "-" else path


def require(path: str) -> None:
    """Raise ConfigError if a file cannot be opened. A pipe is left alone, as it can be opened only once."""
    if path != "-" and (os.path.isfile(path) or os.path.isdir(path) or not os.path.exists(path)):
        Source(path).close()


class Source:
    """An open input. A regular file is cut into the same blocks every time."""

    def __init__(self, path: str) -> None:
        self.name = display_name(path)
        self._owned = path != "-"
        try:
            self.file: BinaryIO = open(path, "rb") if self._owned else sys.stdin.buffer  # noqa: SIM115
        except OSError as error:
            raise ConfigError(f"{path} cannot be read: {error.strerror}. Check the path.") from None
        self._origin = self.file.tell() if self.file.seekable() else 0
        self._is_pipe = not self.file.seekable() or self.file.isatty()
        self.total_bytes = self._size()
        self.done_bytes = 0
        self.zipped = False

    def _size(self) -> int | None:
        try:
            status = os.fstat(self.file.fileno())
        except io.UnsupportedOperation:
            return None
        return status.st_size - self._origin if stat.S_ISREG(status.st_mode) else None

    def close(self) -> None:
        if self._owned:
            self.file.close()

    def blocks(self) -> Iterator[bytes]:
        """The content, unzipped. A regular file starts from its beginning each time."""
        if self.total_bytes is not None:
            self.file.seek(self._origin)
            self.done_bytes = 0
        stored = self._stored_blocks()
        first = next(stored, b"")
        while len(first) < _MAGIC_BYTES and b"\n" not in first and (more := next(stored, b"")):
            first += more
        self.zipped = first.startswith(b"\x1f\x8b")
        whole = chain([first], stored)
        return self._unzipped(whole) if self.zipped else whole

    def _stored_blocks(self) -> Iterator[bytes]:
        try:
            for block in (
                self._pipe_blocks() if self._is_pipe else iter(lambda: self.file.read(BLOCK_BYTES), b"")
            ):
                self.done_bytes += len(block)
                yield block
        except OSError as error:
            raise StreamnbError(f"{self.name} cannot be read: {error.strerror}") from None

    def _pipe_blocks(self) -> Iterator[bytes]:
        """Full blocks from a quick writer, and whatever has come from a slow one."""
        pipe = self.file.fileno()
        while block := bytearray(os.read(pipe, BLOCK_BYTES)):
            deadline = time.monotonic() + _PIPE_WAIT_S
            while len(block) < BLOCK_BYTES and _readable(pipe, deadline - time.monotonic()):
                if not (more := os.read(pipe, BLOCK_BYTES - len(block))):
                    yield bytes(block)
                    return
                block += more
            yield bytes(block)

    def _unzipped(self, blocks: Iterable[bytes]) -> Iterator[bytes]:
        # Unlike gzip.open, zlib gives up what it has without waiting for more of a pipe.
        member = zlib.decompressobj(31)
        try:
            for rest in blocks:
                while rest:
                    if member.eof:
                        if not (rest := rest.lstrip(b"\0")):
                            break
                        member = zlib.decompressobj(31)
                    if block := member.decompress(rest, BLOCK_BYTES):
                        yield block
                    rest = member.unused_data if member.eof else member.unconsumed_tail
        except zlib.error as error:
            raise StreamnbError(f"{self.name} is a damaged gzip file ({error}). Copy it again.") from None
        if not member.eof:
            raise StreamnbError(f"{self.name} is a gzip file that was cut short. Copy it again.")

    def check_encoding(self, encoding: str) -> None:
        """Find a wrong encoding or a cut gzip in a regular file now, not once half of it is learned."""
        decoder, left = codecs.getincrementaldecoder(encoding)(), _MOST_CHECKED_BYTES
        try:
            for block in self.blocks():
                decoder.decode(block)
                if (left := left - len(block)) < 0:
                    return
            decoder.decode(b"", True)
        except UnicodeError:
            for _ in self.texts(self.blocks(), encoding):
                pass  # `texts` raises the error, with its line number.

    def texts(self, blocks: Iterable[bytes], encoding: str) -> Iterator[str]:
        """Blocks as text in which every line ends in a line feed, less any byte-order mark."""
        decoder = io.IncrementalNewlineDecoder(codecs.getincrementaldecoder(encoding)(), translate=True)
        line, started = 1, False
        for block in chain(filter(None, blocks), [b""]):
            try:
                text = decoder.decode(block, not block)
            except UnicodeError as error:
                raise self._undecodable(error, line, encoding) from None
            if text and not started:
                text, started = text.removeprefix("\ufeff"), True
                if text.count("\0", 0, 200) > min(len(text), 200) // 4:
                    raise ConfigError(
                        f"{self.name} is not {encoding} text. If it is UTF-16, pass --encoding utf-16-le."
                    )
            line += text.count("\n")
            if text:
                yield text

    def _undecodable(self, error: UnicodeError, line: int, encoding: str) -> ConfigError:
        remedy = "Pass the file's encoding: a Western European spreadsheet usually needs --encoding cp1252."
        if not isinstance(error, UnicodeDecodeError):
            return ConfigError(f"{self.name} is not {encoding} text ({error}). {remedy}")
        if error.object.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
            remedy = "The file starts as UTF-16 does: pass --encoding utf-16."
        elif encoding.lower() == "cp1252":
            remedy = "Pass the file's encoding, such as --encoding latin-1."
        byte = error.object[error.start]
        line += error.object.count(b"\n", 0, error.start)
        return ConfigError(f"{self.name}, line {line}: byte 0x{byte:02x} is not {encoding} text. {remedy}")


def _readable(pipe: int, wait_s: float) -> bool:
    # Windows cannot wait on a pipe, so there each read is a block.
    return wait_s > 0 and os.name != "nt" and bool(select.select([pipe], [], [], wait_s)[0])


def line_blocks(texts: Iterable[str]) -> Iterator[Lines]:
    """Whole lines, at most a chunk's worth at a time."""
    number, rest, overlong = 1, "", False
    for text in texts:
        lines = text.split("\n")
        overlong = overlong or len(rest) + len(lines[0]) > ROW_CHARACTERS
        lines[0] = OVERLONG if overlong else rest + lines[0]
        rest = lines.pop()
        if lines:
            overlong = False
            pieces = -(-len(lines) // CHUNK_ROWS)
            size = -(-len(lines) // pieces)
            for start in range(0, len(lines), size):
                yield number + start, lines[start : start + size]
            number += len(lines)
    # DOS programs end a file with Ctrl-Z.
    if rest := rest.removesuffix("\x1a"):
        yield number, [rest]
