"""LIBSVM: a label, then `index:value` pairs."""

import math
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Annotated

import msgspec

from ...config.spelling import canonical
from ...messages.quoting import quoted
from .chunk import TOO_LONG, Chunk, Event
from .source import OVERLONG, Lines

FEATURES = "features"

_PAIRS = re.compile(r"(?:[0-9]{1,16}:[^\s:_]++\s*+)*+")
_PLAIN = re.compile(r"[-+.0-9eE: ]+")
_Index = Annotated[int, msgspec.Meta(ge=0, lt=10**16)]
_decode_pairs = msgspec.json.Decoder(list[tuple[_Index, float]]).decode
_Pairs = tuple[Sequence[int], Sequence[float]]


def read_libsvm(
    blocks: Iterable[Lines], first_index: int, label_key: str, features_key: str
) -> Iterator[Chunk]:
    for first, lines in blocks:
        events, numbers, refused = [], [], []
        for number, line in enumerate(lines, first):
            if line == OVERLONG:
                refused.append((number, TOO_LONG))
            elif text := line.partition("#")[0].strip():
                try:
                    events.append(_event(text, first_index, label_key, features_key))
                    numbers.append(number)
                except ValueError as problem:
                    refused.append((number, str(problem)))
        yield Chunk(events, numbers, refused)


def _event(text: str, first_index: int, label_key: str, features_key: str) -> Event:
    event: Event = {}
    label = text.split(None, 1)[0]
    if ":" not in label:
        event[label_key] = canonical(label.removeprefix("+"))
        text = text[len(label) :].lstrip()
    if text.startswith("qid:"):
        text = "".join(text.split(None, 1)[1:])
    indices, values = _plain_pairs(text) or _any_pairs(text)
    if first_index and 0 in indices:
        raise ValueError(
            "it has the index 0, but LIBSVM counts from 1. If this file counts from 0, pass --first-index 0."
        )
    event[features_key] = {"indices": [index - first_index for index in indices], "values": list(values)}
    return event


def _plain_pairs(text: str) -> _Pairs | None:
    """In one call, if single spaces part the pairs and their numbers are as JSON spells them."""
    if not _PLAIN.fullmatch(text) or "-0:" in text:
        return None
    try:
        indices, values = zip(
            *_decode_pairs(f"[[{text.replace(' ', '],[').replace(':', ',')}]]"), strict=True
        )
    except msgspec.DecodeError:
        return None
    return indices, values


def _any_pairs(text: str) -> _Pairs:
    parts = text.replace(":", " ").split()
    with suppress(ValueError):
        if _PAIRS.fullmatch(text) and all(map(math.isfinite, values := list(map(float, parts[1::2])))):
            return list(map(int, parts[::2])), values
    wrong = next((pair for pair in text.split() if not _is_pair(pair)), text)
    raise ValueError(f"{quoted(wrong)} is not an index and a finite number. Write pairs such as 12:0.5.")


def _is_pair(pair: str) -> bool:
    try:
        return bool(_PAIRS.fullmatch(pair)) and math.isfinite(float(pair.partition(":")[2]))
    except ValueError:
        return False
