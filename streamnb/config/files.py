"""The `[files]` table: how to read users' files. Each key is also a command-line flag."""

import io
from typing import Annotated, Literal

from msgspec import Meta
from msgspec.structs import force_setattr

from .section import Section

Format = Literal["csv", "tsv", "jsonl", "json", "parquet", "libsvm"]

_DELIMITER_NAMES = {"tab": "\t", "\\t": "\t", "comma": ",", "semicolon": ";", "pipe": "|", "space": " "}


class FileOptions(Section, frozen=True):
    format: Format | None = None
    """By default from the file's name and first bytes."""
    encoding: str = "utf-8"
    columns: tuple[str, ...] = ()
    """The names of the columns of a table that has no header."""
    skip: Annotated[int, Meta(ge=0)] = 0
    """Lines to drop from the top of a table."""
    na: tuple[str, ...] = ()
    """Cells that mean a missing value, in any column of a table."""
    ignore: tuple[str, ...] = ()
    """Columns to leave out."""
    delimiter: str | None = None
    decimal: Literal[".", ","] | None = None
    quote: Literal["double", "single", "none"] = "double"
    first_index: Literal[0, 1] = 1
    """The index of a LIBSVM file's first feature."""

    def __post_init__(self) -> None:
        try:
            io.TextIOWrapper(io.BytesIO(), self.encoding)
        except LookupError:
            raise ValueError(
                f'encoding "{self.encoding}" is unknown. Common ones are utf-8, cp1252, latin-1 and utf-16.'
            ) from None
        if self.delimiter is not None:
            delimiter = _DELIMITER_NAMES.get(self.delimiter.lower(), self.delimiter)
            if len(delimiter) != 1 or delimiter in "\"'\r\n":
                raise ValueError(f'delimiter cannot be {self.delimiter!r}. Give one character, or "tab".')
            force_setattr(self, "delimiter", delimiter)
