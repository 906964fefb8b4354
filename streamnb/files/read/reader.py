"""Open a file, tell its format and hand it to that format's reader."""

import re
from collections.abc import Generator, Iterator
from contextlib import closing
from itertools import chain
from pathlib import PurePath

from ...config.files import FileOptions, Format
from ...config.model import ModelConfig
from ...errors import ConfigError
from ...messages.quoting import listed
from . import json_events, parquet
from .chunk import Chunk, Event, rows_of
from .columns import NAME_THEM, ColumnMatcher
from .libsvm import FEATURES, read_libsvm
from .source import Source, line_blocks
from .table import read_table

_SUFFIXES: dict[str, Format] = {
    ".csv": "csv",
    ".tsv": "tsv",
    ".tab": "tsv",
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
    ".json": "json",
    ".parquet": "parquet",
    ".libsvm": "libsvm",
    ".svm": "libsvm",
    ".svmlight": "libsvm",
}
_UNREADABLE = {
    b"PK\x03\x04": "a spreadsheet or a zip file. Save it as CSV, or unzip it",
    b"\xd0\xcf\x11\xe0": "a spreadsheet. Save it as CSV",
    b"BZh91AY": "a bzip2 file. Pipe it through bzcat, and give - as the file",
    b"\xfd7zXZ": "an xz file. Pipe it through xzcat, and give - as the file",
    b"\x28\xb5\x2f\xfd": "a zstd file. Pipe it through zstdcat, and give - as the file",
}
_JSON_START = re.compile(r'\s*(\{\s*(["}]|$)|\[\s*([{\]]|$))')
_JSON_OVER_LINES = re.compile(r'\s*(\[|\{ *\n|\{[^\n]*[,{\[] *\n\s*")')
_LIBSVM_START = re.compile(
    r"(\s*#[^\n]*\n)*+\s*([^\s,;:]+[ \t]+)?(qid:\d+ +)?\d+:[-+.\deE]+( +\d+:| *#|\s*\n|\s*$)"
)


def read(
    path: str,
    options: FileOptions,
    model: ModelConfig | None,
    *,
    labeled: bool,
    keep_columns: bool = False,
    label: str | None = None,
    late_labels: bool = False,
) -> Generator[Chunk, None, None]:
    """The rows of a file, or of standard input if `path` is "-", as events.

    With no model, a table's cells all stay text, and `label` helps to find its header. With `late_labels`, ids
    and labels are enough. A fault of the whole file raises ConfigError, and a file that is damaged or cut short
    StreamnbError.
    """
    with closing(Source(path)) as source:
        for chunk in _chunks(
            source, options, ColumnMatcher(model, options, labeled, label, late_labels), keep_columns
        ):
            if chunk.events or chunk.refused or chunk.warnings:
                chunk.done_bytes = chunk.done_bytes or source.done_bytes
                chunk.total_bytes = source.total_bytes
                yield chunk


def _chunks(
    source: Source, options: FileOptions, matcher: ColumnMatcher, keep_columns: bool
) -> Iterator[Chunk]:
    blocks = source.blocks()
    first = next(blocks, b"")
    for magic, what in _UNREADABLE.items():
        if first.startswith(magic):
            raise ConfigError(f"{source.name} is {what}.")
    named = options.format or _SUFFIXES.get(PurePath(source.name.lower().removesuffix(".gz")).suffix)
    blocks = chain([first], blocks)
    if named == "parquet" or (not options.format and first.startswith(parquet.MAGIC + b"\x15")):
        in_place = source.total_bytes is not None and not source.zipped
        yield from parquet.read_parquet(source, None if in_place else blocks, options, matcher, keep_columns)
        return
    if source.total_bytes is not None:
        source.check_encoding(options.encoding)
        blocks = source.blocks()
    texts = source.texts(blocks, options.encoding)
    start = next(texts, "")
    while start.isspace() and len(start) < 1000 and (more := next(texts, "")):
        start += more
    texts = chain([start], texts)
    form = options.format if options.format not in (None, "json") else _format(named, start[:100_000])
    if form in ("csv", "tsv"):
        yield from read_table(source.name, line_blocks(texts), options, matcher, form == "tsv", keep_columns)
        return

    def parse(texts: Iterator[str]) -> Iterator[Chunk]:
        if form == "libsvm":
            counts = [key for key in matcher.fields if matcher.kinds[key] == "counts"]
            features = counts[0] if len(counts) == 1 else FEATURES
            return read_libsvm(line_blocks(texts), options.first_index, matcher.label or "label", features)
        if form == "json":
            return json_events.read_values(source.name, texts)
        return json_events.read_lines(line_blocks(texts))

    header: dict[str, None] = {}
    if keep_columns and source.total_bytes is not None:
        # A key may first appear in the last event, and by then the output's header is written.
        header = dict.fromkeys(key for chunk in parse(texts) for key in _keys(chunk.events))
        texts = source.texts(source.blocks(), options.encoding)
    yield from _with_own_keys(
        source, parse(texts), matcher, bool(options.ignore), header if keep_columns else None
    )


def _format(named: Format | None, start: str) -> Format:
    if named in ("json", "jsonl") or (named is None and _JSON_START.match(start)):
        if named == "jsonl" and re.match(r"\s*\[[^\n]*\] *\n", start):
            return "jsonl"
        is_one_document = named == "json" and not start.lstrip().startswith("{")
        return "json" if is_one_document or _JSON_OVER_LINES.match(start) else "jsonl"
    return named or ("libsvm" if _LIBSVM_START.match(start) else "csv")


def _keys(events: list[Event]) -> dict[str, None]:
    return dict.fromkeys(chain.from_iterable(events))


def _with_own_keys(
    source: Source,
    chunks: Iterator[Chunk],
    matcher: ColumnMatcher,
    ignoring: bool,
    header: dict[str, None] | None,
) -> Iterator[Chunk]:
    """For formats whose events name their own keys: check those, keep them as cells and drop the ignored."""
    checked = False
    for chunk in chunks:
        if chunk.events and not checked:
            checked, keys = True, _keys(chunk.events)
            fault, lacking = matcher.absent(keys)
            # Only a warning: later events may have other keys, and each bad one is refused by itself.
            if fault:
                chunk.warnings.append(
                    f"{source.name} starts with events that have {fault}: they have {listed(keys)}. {NAME_THEM}"
                )
            elif lacking and matcher.labeled and (source.total_bytes is not None or len(chunk.events) >= 100):
                chunk.warnings += matcher.check(source.name, keys, keys)
        if header is not None:
            header |= _keys(chunk.events)
            chunk.header = list(header)
            columns = [[event.get(key) for event in chunk.events] for key in header]
            chunk.cells = rows_of(columns) if columns else [[] for _ in chunk.events]
        for key in filter(matcher.ignores, _keys(chunk.events) if ignoring else ()):
            for event in chunk.events:
                event.pop(key, None)
        yield chunk
