"""A batch of event messages to the messages that answer them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import msgspec
import numpy as np

from streamnb.answers import Prediction
from streamnb.backend import Backend
from streamnb.broker.protocol import Batch, Headers
from streamnb.features.encoder import accepted
from streamnb.features.messages import Decoded, Refusal
from streamnb.features.values import Refused

# The beginnings of the header names of W3C Trace Context, B3, Jaeger, Datadog, Sentry and AWS X-Ray.
_TRACE_HEADERS = (
    "traceparent", "tracestate", "baggage", "b3", "x-b3-", "uber-trace-id", "uberctx-", "x-datadog-",
    "sentry-trace", "x-amzn-trace-id", "x-request-id", "x-correlation-id", "correlation",
)  # fmt: skip
_ENCODERS: tuple[Callable[[Any], bytes], ...] = (
    msgspec.msgpack.Encoder().encode,
    msgspec.json.Encoder().encode,
)
_UNWRITABLE = (ValueError, TypeError, OverflowError, RecursionError)


@dataclass(frozen=True)
class _Reply:
    message: int
    rows: list[int]
    predictions: list[Prediction]
    listed: bool


def event_ids(batch: Batch, decoded: Decoded, key: str) -> list[Any]:
    """An event without an id gets "partition-offset", or in a list "partition-offset-index"."""
    ids = decoded.events.values(key)
    if None not in ids:
        return ids
    partitions, offsets = (
        batch.partitions()[decoded.messages].tolist(),
        batch.offsets()[decoded.messages].tolist(),
    )
    return [
        own if own is not None else f"{partition}-{offset}" if place < 0 else f"{partition}-{offset}-{place}"
        for own, partition, offset, place in zip(
            ids, partitions, offsets, decoded.places.tolist(), strict=True
        )
    ]


def publish(
    backend: Backend,
    batch: Batch,
    decoded: Decoded,
    predictions: list[Prediction],
    refused: Refused,
) -> list[Refusal]:
    """Answer each message in its own encoding, with its key and trace headers, and wait for the broker.

    Returns the events whose prediction cannot be written or is too large for the topic.
    """
    producer, topic = backend.producer, backend.config.topics.predictions
    keys = batch.keys()
    headers: list[Headers | None] = batch.headers()
    if any(headers):
        headers = [
            own and [header for header in own if header[0].lower().startswith(_TRACE_HEADERS)]
            for own in headers
        ]

    replies = None
    plain = len(predictions) == len(keys) and not (decoded.places >= 0).any()
    if plain and predictions and (decoded.is_json == decoded.is_json[0]).all():
        try:
            values = list(map(_ENCODERS[bool(decoded.is_json[0])], predictions))
        except _UNWRITABLE:
            pass
        else:
            too_large = producer.send(
                topic, values, keys if any(keys) else None, headers if any(headers) else None
            )
            replies = [_Reply(row, [row], [predictions[row]], False) for row in too_large]
    if replies is None:
        replies = _replies(decoded, predictions, refused)

    failed: Refused = {}
    while replies:
        encoded, unfit = [], []
        for reply in replies:
            try:
                body = reply.predictions if reply.listed else reply.predictions[0]
                encoded.append((reply, _ENCODERS[bool(decoded.is_json[reply.message])](body)))
            except _UNWRITABLE:
                unfit.append((reply, "the event's id cannot be written back"))
        messages = [reply.message for reply, _ in encoded]
        too_large = producer.send(
            topic,
            [value for _, value in encoded],
            [keys[m] for m in messages],
            [headers[m] for m in messages],
        )
        unfit += [(encoded[index][0], f"the prediction is too large for {topic}") for index in too_large]
        replies = [half for reply, _ in unfit for half in _halves(reply)]
        failed |= {reply.rows[0]: reason for reply, reason in unfit if len(reply.rows) == 1}
    return decoded.refusals_of(failed, "publish")


def _replies(decoded: Decoded, predictions: list[Prediction], refused: Refused) -> list[_Reply]:
    rows = np.flatnonzero(accepted(decoded.events.count, refused))
    messages, firsts = np.unique(decoded.messages[rows], return_index=True)
    bounds, listed, row_list = (
        [*firsts.tolist(), len(rows)],
        (decoded.places[rows[firsts]] >= 0).tolist(),
        rows.tolist(),
    )
    replies = [
        _Reply(
            message, row_list[bounds[i] : bounds[i + 1]], predictions[bounds[i] : bounds[i + 1]], listed[i]
        )
        for i, message in enumerate(messages.tolist())
    ]
    return sorted(
        replies + [_Reply(message, [], [], True) for message in decoded.empty_lists], key=lambda r: r.message
    )


def _halves(reply: _Reply) -> list[_Reply]:
    middle = len(reply.rows) // 2
    parts = (slice(middle), slice(middle, None)) if middle else ()
    return [_Reply(reply.message, reply.rows[part], reply.predictions[part], True) for part in parts]
