"""Putting events on a topic, and reading a topic back."""

import time
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing
from typing import Any

import msgspec

from ..broker.gaps import bridged, reached
from ..broker.protocol import Batch, Headers, Offsets, OutOfRangeError, Producer, Reassigned
from ..journal.backend import Backend
from ..messages.plain_values import writable
from ..messages.refusals import Code, Refusal, Refused
from ..store.protocol import sequence

Encode = Callable[[Any], bytes]
ENCODERS: dict[str, Encode] = {
    "json": msgspec.json.Encoder(enc_hook=writable).encode,
    "msgpack": msgspec.msgpack.Encoder(enc_hook=writable).encode,
}
UNWRITABLE = (ValueError, TypeError, OverflowError, RecursionError)
"""What those raise for a value that they cannot hold."""

# Well under the 1 MB that brokers take by default.
LIST_BYTES = 500_000


def send(
    producer: Producer,
    topic: str,
    events: Sequence[Any],
    encode: Encode,
    per_message: int,
    headers: Headers | Callable[[range], Headers] = (),
    partition: int | None = None,
) -> Refused:
    """Publish events, singly or in lists, and wait for the broker. Returns those that could not go.

    `headers` may be a function of the places in `events` that a message holds.
    """
    refused: Refused = {}
    spans = [
        range(first, min(first + per_message, len(events))) for first in range(0, len(events), per_message)
    ]
    while spans:
        ready, values, unfit = [], [], []
        for span in spans:
            try:
                value = encode(events[span.start : span.stop] if per_message > 1 else events[span.start])
            except UNWRITABLE as error:
                unfit.append((span, Refusal(Code.UNWRITABLE_EVENT, how="encoded", error=str(error))))
                continue
            if len(span) > 1 and len(value) > LIST_BYTES:
                unfit.append((span, Refusal(Code.EVENT_TOO_LARGE, size=len(value), topic=topic)))
            else:
                ready.append(span)
                values.append(value)
        own = list(map(headers, ready)) if callable(headers) else [headers] * len(values)
        for index in producer.send(topic, values, None, own if headers else None, partition):
            unfit.append((ready[index], Refusal(Code.EVENT_TOO_LARGE, size=len(values[index]), topic=topic)))
        refused |= {span.start: reason for span, reason in unfit if len(span) == 1}
        spans = [
            half
            for span, _ in unfit
            if len(span) > 1
            for half in (span[: len(span) // 2], span[len(span) // 2 :])
        ]
    return refused


def read(
    backend: Backend, topic: str, starts: Offsets, ends: Offsets | None, wait_s: float = 0.2
) -> Generator[Batch, None, None]:
    """Batches from `starts` on, outside any group, until `ends` or for ever. An idle topic gives empty ones."""
    positions = dict(starts)
    with closing(backend.broker.consumer(topic, None)) as consumer:
        while ends is None or not reached(positions, ends):
            try:
                batch = consumer.poll(10_000, wait_s)
            except Reassigned as change:
                positions = {partition: positions.get(partition, 0) for partition in change.partitions}
                consumer.seek(positions)
            except OutOfRangeError:
                held = backend.topic(topic)
                positions = bridged(held, positions)
                ends = ends and bridged(held, ends)
                consumer.seek(positions)
            else:
                positions |= batch.next_offsets
                yield batch


def until_learned(backend: Backend, tuned: bool) -> Iterator[int]:
    """Wait until the model has all that is on the labeled topic now, yielding the messages still to go.

    With `tuned`, wait as well for tuning to catch up with it.
    """
    ends = backend.topic(backend.config.topics.labeled).end_offsets
    last_delta: tuple[str, int] | None = None
    merged_changes: int | None = None
    pause_s = 0.002
    while True:
        header = backend.journal.header()
        offsets = header.offsets if header else {}
        left = sum(max(end - offsets.get(partition, 0), 0) for partition, end in ends.items())
        if header and not left:
            if not last_delta or last_delta[0] != header.generation:
                last_delta = header.generation, sequence(header.deltas_head)
            if sequence(header.merged) >= min(last_delta[1], sequence(header.deltas_head)):
                summary = backend.journal.summary()
                merged_changes = summary.changes if merged_changes is None else merged_changes
                # On a busy stream the next tuning may be due by the time that one ends.
                if not tuned or summary.tuned or summary.tuned_changes >= merged_changes:
                    return
        else:
            last_delta = None
        yield left
        time.sleep(pause_s := min(1.5 * pause_s, 0.05))
