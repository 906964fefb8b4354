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
from itertools import accumulate, chain

from ...errors import ConfigError, StreamnbError
from .chunk import CHUNK_ROWS, ROW_CHARACTERS

BLOCK_BYTES = 1 << 20
_PIPE_WAIT_S = 0.2
_MOST_CHECKED_CHARACTERS = 1 << 30
_NAME_THE_ENCODING = (
    "Pass the file's encoding, such as --encoding cp1252 (a Western European spreadsheet), "
    "--encoding latin-1 or --encoding utf-16."
)

OVERLONG = "\0overlong\0"
"""Stands in for a line past the limit, which is never held in memory."""

Lines = tuple[int, list[str]]
"""The number of the first line, and consecutive lines without their endings."""


def display_name(path: str) -> str:
    return "standard input" if path == "-" else path


def require(path: str) -> None:
    """Raise ConfigError if a file cannot be opened. A pipe is left alone, as it can be opened only once."""
    if path != "-" and (os.path.isfile(path) or os.path.isdir(path) or not os.path.exists(path)):
        InputFile(path).file.close()


class InputFile:
    """An open input. A regular file is read from its start, and in the same blocks, every time."""

    def __init__(self, path: str) -> None:
        self.name = display_name(path)
        try:
            self.file = open(sys.stdin.fileno() if path == "-" else path, "rb", closefd=path != "-")  # noqa: SIM115
        except OSError as error:
            raise ConfigError(f"{self.name} cannot be read: {error.strerror}. Check the path.") from None
        status = os.fstat(self.file.fileno())
        self.is_regular = stat.S_ISREG(status.st_mode)
        # Standard input may be a file of which another program has read the top.
        self._start = self.file.tell() if self.is_regular else 0
        self.total_bytes = status.st_size - self._start if self.is_regular else None
        self.done_bytes = 0
        self.zipped = False

    def blocks(self) -> Iterator[bytes]:
        """The content, unzipped."""
        stored = self._stored_blocks()
        first = next(stored, b"")
        self.zipped = first.startswith(b"\x1f\x8b")
        whole = chain([first], stored)
        return self._unzipped(whole) if self.zipped else whole

    def _stored_blocks(self) -> Iterator[bytes]:
        try:
            if not self.is_regular:
                yield from _pipe_blocks(self.file.fileno())
                return
            self.file.seek(self._start)
            while block := self.file.read(BLOCK_BYTES):
                self.done_bytes = self.file.tell() - self._start
                yield block
        except OSError as error:
            raise StreamnbError(f"{self.name} cannot be read: {error.strerror}") from None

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
        for checked in accumulate(map(len, self._decoded(self.blocks(), encoding))):
            if checked > _MOST_CHECKED_CHARACTERS:
                return

    def _decoded(self, blocks: Iterable[bytes], encoding: str) -> Iterator[str]:
        line = 1
        try:
            for text in codecs.iterdecode(blocks, encoding):
                yield text
                line += text.count("\n")
        except UnicodeDecodeError as error:
            line += error.object.count(b"\n", 0, error.start)
            fault = f"line {line}: byte 0x{error.object[error.start]:02x} is not {encoding} text"
            raise ConfigError(f"{self.name}, {fault}. {_NAME_THE_ENCODING}") from None
        except UnicodeError as error:
            raise ConfigError(f"{self.name} is not {encoding} text ({error}). {_NAME_THE_ENCODING}") from None

    def texts(self, blocks: Iterable[bytes], encoding: str) -> Iterator[str]:
        """Blocks as text in which every line ends in a line feed, less any byte-order mark."""
        texts = self._decoded(blocks, encoding)
        first = next(texts, "").removeprefix("\ufeff")
        if first.count("\0", 0, 200) > min(len(first), 200) // 4:
            raise ConfigError(
                f"{self.name} is not {encoding} text. If it is UTF-16, pass --encoding utf-16-le."
            )
        newlines = io.IncrementalNewlineDecoder(None, translate=True)
        yield from filter(None, map(newlines.decode, chain([first], texts)))
        yield newlines.decode("", final=True)


def _pipe_blocks(pipe: int) -> Iterator[bytes]:
    """Full blocks from a quick writer, and whatever has come from a slow one."""
    while block := bytearray(os.read(pipe, BLOCK_BYTES)):
        deadline = time.monotonic() + _PIPE_WAIT_S
        while len(block) < BLOCK_BYTES and _readable(pipe, deadline - time.monotonic()):
            if not (more := os.read(pipe, BLOCK_BYTES - len(block))):
                yield bytes(block)
                return
            block += more
        yield bytes(block)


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
