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
from .plan import ReadPlan
from .source import OVERLONG, line_blocks

_PAIRS = re.compile(r"(?:[0-9]{1,16}:[^\s:_]++\s*+)*+")
_PLAIN = re.compile(r"[-+.0-9eE: ]+")
_Index = Annotated[int, msgspec.Meta(ge=0, lt=10**16)]
_decode_pairs = msgspec.json.Decoder(list[tuple[_Index, float]]).decode


def read_libsvm(texts: Iterable[str], plan: ReadPlan) -> Iterator[Chunk]:
    counts = [key for key in plan.fields if plan.kinds[key] == "counts"]
    label_key, features_key = plan.label or "label", counts[0] if len(counts) == 1 else "features"
    for first, lines in line_blocks(texts):
        events, numbers, refused = [], [], []
        for number, line in enumerate(lines, first):
            if line == OVERLONG:
                refused.append((number, TOO_LONG))
            elif text := line.partition("#")[0].strip():
                try:
                    events.append(_event(text, plan.options.first_index, label_key, features_key))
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
    if not (pairs := _pairs(text)):
        wrong = next((pair for pair in text.split() if not _pairs(pair)), text)
        raise ValueError(f"{quoted(wrong)} is not an index and a finite number. Write pairs such as 12:0.5.")
    indices, values = pairs
    if first_index and 0 in indices:
        raise ValueError(
            "it has the index 0, but LIBSVM counts from 1. If this file counts from 0, pass --first-index 0."
        )
    event[features_key] = {"indices": [index - first_index for index in indices], "values": list(values)}
    return event


def _pairs(text: str) -> tuple[Sequence[int], Sequence[float]] | None:
    """The indices and the values, or None if a pair is malformed."""
    # Usually single spaces part the pairs and the numbers are as JSON spells them, so one call reads them all.
    if _PLAIN.fullmatch(text) and "-0:" not in text:
        with suppress(msgspec.DecodeError):
            as_json = text.replace(" ", "],[").replace(":", ",")
            indices, amounts = zip(*_decode_pairs(f"[[{as_json}]]"), strict=True)
            return indices, amounts
    parts = text.replace(":", " ").split()
    with suppress(ValueError):
        if _PAIRS.fullmatch(text) and all(map(math.isfinite, values := list(map(float, parts[1::2])))):
            return list(map(int, parts[::2])), values
    return None
