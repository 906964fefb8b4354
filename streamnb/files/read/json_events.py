"""JSON Lines, and JSON laid out in any other way: an array of events, or one event after another."""

import json
import re
from collections.abc import Iterable, Iterator
from typing import Any

import msgspec

from ...errors import StreamnbError
from ...messages.quoting import quoted
from .chunk import CHUNK_ROWS, ROW_CHARACTERS, TOO_LONG, Chunk
from .plan import ReadPlan
from .source import OVERLONG, line_blocks

_decode_event = msgspec.json.Decoder(dict[str, Any]).decode
_find_end = json.JSONDecoder(parse_int=str, parse_float=str, strict=False).raw_decode
_NO_EVENT = 'is not an event. Write an object, such as {"text": "hello"}.'
_BETWEEN = re.compile(r"[\s,\ufeff]*")
_STRING_OR_NAN = re.compile(r'("[^"\\]*+(?:\\.[^"\\]*+)*+"?)|NaN')


def decode(text: str) -> Any:
    """One JSON value, where the NaN that Python writes is null. Raises ValueError with the cause."""
    if "NaN" in text:
        text = _STRING_OR_NAN.sub(lambda match: match[1] or "null", text)
    try:
        return msgspec.json.decode(text)
    except RecursionError:
        raise ValueError("nested too deeply") from None
    except msgspec.DecodeError as error:
        raise ValueError(str(error).removeprefix("JSON is malformed: ")) from None


def _chunk(texts: list[str], numbers: range | list[int]) -> Chunk:
    try:
        return Chunk(list(map(_decode_event, texts)), numbers, as_written=True)
    except (msgspec.DecodeError, RecursionError):
        pass
    events, lines, refused = [], [], []
    for number, written in zip(numbers, texts, strict=True):
        if not (text := written.strip().lstrip("\ufeff")):
            continue
        try:
            value = decode(text)
        except ValueError as problem:
            reason = f"{quoted(text)} is not JSON: {problem}. Write one whole event on each line."
            refused.append((number, TOO_LONG if text == OVERLONG else reason))
            continue
        for item in value if isinstance(value, list) else [value]:
            if isinstance(item, dict):
                events.append(item)
                lines.append(number)
            else:
                refused.append((number, f"{quoted(msgspec.json.encode(item).decode())} {_NO_EVENT}"))
    return Chunk(events, lines, refused, as_written=True)


def read_lines(texts: Iterable[str], _: ReadPlan) -> Iterator[Chunk]:
    for first, lines in line_blocks(texts):
        yield _chunk(lines, range(first, first + len(lines)))


def read_values(texts: Iterable[str], plan: ReadPlan) -> Iterator[Chunk]:
    """The items of top-level arrays, and top-level objects, holding one block of text at a time."""
    rest, line, in_array, problem = "", 1, False, None
    for text in texts:
        rest, at, counted, problem = rest + text, 0, 0, None
        items, numbers = [], []
        while (at := _BETWEEN.match(rest, at).end()) < len(rest):  # type: ignore[union-attr]
            if rest[at] == ("]" if in_array else "["):
                in_array, at = not in_array, at + 1
                continue
            line, counted = line + rest.count("\n", counted, at), at
            try:
                end = _find_end(rest, at)[1]
            except json.JSONDecodeError as error:
                # Either the item goes on in the next block, or it never parses.
                problem = line + rest.count("\n", at, error.pos), error.msg.removesuffix(" at")
                break
            except RecursionError:
                problem = line, "Nested too deeply"
                break
            if end == len(rest) and rest[at] != "{":
                break  # A number may go on in the next block.
            items.append(rest[at:end])
            numbers.append(line)
            at = end
        for first in range(0, len(items), CHUNK_ROWS):
            yield _chunk(items[first : first + CHUNK_ROWS], numbers[first : first + CHUNK_ROWS])
        line, rest = line + rest.count("\n", counted, at), rest[at:]
        if len(rest) > ROW_CHARACTERS:
            raise StreamnbError(
                f"{plan.file}, line {line}: this item is not JSON, or is past the limit of {ROW_CHARACTERS:,} "
                "characters, so the rest cannot be read. Give an array of events, or one event a line."
            )
    if rest or in_array:
        line, cause = problem or (line, "The array is not closed")
        raise StreamnbError(
            f"{plan.file}, line {line}: {cause}. The JSON is broken or cut short there, so the rest cannot be "
            "read. Mend it, or pass --format jsonl if each line is one event."
        )
