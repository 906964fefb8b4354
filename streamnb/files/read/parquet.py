"""Parquet, through pyarrow."""

import datetime
import decimal
import math
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from typing import Any, BinaryIO

from ...config.files import FileOptions
from ...errors import ConfigError, StreamnbError
from .cells import CellConverter
from .chunk import CHUNK_ROWS, Chunk, cells_of, rows_of
from .columns import ColumnMatcher
from .source import Source
from .table import events_of

MAGIC = b"PAR1"
_CHUNK_BYTES = 2 << 20


def read_parquet(
    source: Source,
    blocks: Iterable[bytes] | None,
    options: FileOptions,
    matcher: ColumnMatcher,
    keep_columns: bool,
) -> Iterator[Chunk]:
    """`blocks` are given where the source cannot be read in place: Parquet's index is at its end."""
    try:
        import pyarrow
    except ImportError:
        raise ConfigError(f"{source.name} is Parquet, which needs: pip install 'streamnb[parquet]'") from None
    with ExitStack() as stack:
        file = source.file
        try:
            if blocks is not None:
                file = stack.enter_context(tempfile.TemporaryFile())
                file.writelines(blocks)
            yield from _chunks(source, file, options, matcher, keep_columns)
        except (pyarrow.ArrowException, OSError, OverflowError, UnicodeError) as error:
            raise StreamnbError(f"{source.name} cannot be read as Parquet: {error}") from None


def _chunks(
    source: Source, file: BinaryIO, options: FileOptions, matcher: ColumnMatcher, keep_columns: bool
) -> Iterator[Chunk]:
    from pyarrow import parquet

    table = parquet.ParquetFile(file, buffer_size=1 << 20, pre_buffer=False)
    header: list[str] = table.schema_arrow.names
    places = matcher.places(source.name, header)
    roots = {key.partition(".")[0] for key in matcher.kinds if key not in places}
    places |= {name: at for at, name in enumerate(header) if name in roots and not matcher.ignores(name)}
    warnings = matcher.check(source.name, header, places)
    converter = CellConverter(source.name, matcher.kinds, options, ",")
    count = table.metadata.num_rows
    stored_bytes = sum(table.metadata.row_group(at).total_byte_size for at in range(table.num_row_groups))
    batch_rows = max(
        1, min(CHUNK_ROWS, _CHUNK_BYTES * count // max(stored_bytes, 1), 500_000 // max(len(places), 1))
    )
    needed = None if keep_columns else [header[at] for at in places.values()]
    done = 0
    for batch in table.iter_batches(batch_rows, columns=needed, use_threads=False):
        lines = range(done + 1, done + batch.num_rows + 1)
        done += batch.num_rows
        values: dict[str, list[Any]] = {}
        written = {}
        for key, at in places.items():
            column = batch.column(at if keep_columns else header[at])
            values[key] = _values(column)
            if matcher.kinds.get(key) in ("number", "counts") and _is_string(column.type):
                written[key] = cells_of(values[key])
        converted, bad = converter.convert(written, lines.__getitem__)
        values |= zip(written, converted, strict=True)
        events = events_of(list(values), list(values.values())) if values else [{} for _ in lines]
        chunk = Chunk(events, lines, warnings=warnings, done_bytes=(source.total_bytes or 0) * done // count)
        warnings = []
        chunk.header = header
        if keep_columns:
            chunk.cells = rows_of(map(_values, batch.columns))
        chunk.refuse(bad)
        yield chunk


def _is_string(kind: Any) -> bool:
    return str(kind) in ("string", "large_string")


def _values(column: Any) -> list[Any]:
    from pyarrow import compute, timestamp, types

    kind = column.type
    if types.is_timestamp(kind):
        column = column.cast(timestamp("us", kind.tz), safe=False)
    values: list[Any] = column.to_pylist()
    if types.is_integer(kind) or types.is_boolean(kind) or _is_string(kind):
        return values
    if (types.is_float64(kind) or types.is_float32(kind)) and compute.all(compute.is_finite(column)).as_py():
        return values
    if types.is_map(kind):
        values = [None if pairs is None else dict(pairs) for pairs in values]
    return list(map(_plain, values))


def _plain(value: Any) -> Any:
    """As JSON could hold it. An infinity becomes text, which a number field refuses by name."""
    match value:
        case None | str() | int():
            return value
        case float() | decimal.Decimal():
            number = float(value)
            return number if math.isfinite(number) else None if math.isnan(number) else str(number)
        case dict():
            return {str(key): _plain(item) for key, item in value.items()}
        case list() | tuple():
            return list(map(_plain, value))
        case datetime.date() | datetime.time():
            return value.isoformat()
        case datetime.timedelta():
            return value.total_seconds()
        case bytes():
            return value.decode(errors="backslashreplace")
    return str(value)
