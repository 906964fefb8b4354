"""A batch of event messages to the messages that answer them."""

from itertools import pairwise
from typing import Any

import numpy as np
from msgspec import Struct

from streamnb.bayes.arrays import Ints
from streamnb.broker.protocol import Batch, Headers
from streamnb.ingest.publish import ENCODERS, UNWRITABLE, Encode
from streamnb.journal.backend import Backend
from streamnb.messages.decoded import Decoded, PlacedRefusal
from streamnb.messages.refusals import Code, Refusal, Refused, accepted
from streamnb.reports.predictions import Prediction

# The beginnings of the header names of W3C Trace Context, B3, Jaeger, Datadog, Sentry and AWS X-Ray.
_TRACE_HEADERS = (
    "traceparent", "tracestate", "baggage", "b3", "x-b3-", "uber-trace-id", "uberctx-", "x-datadog-",
    "sentry-trace", "x-amzn-trace-id", "x-request-id", "x-correlation-id", "correlation",
)  # fmt: skip


class _Reply(Struct, frozen=True):
    message: int
    rows: Ints
    predictions: list[Prediction]
    listed: bool

    def halves(self) -> list["_Reply"]:
        middle = len(self.rows) // 2
        parts = (slice(middle), slice(middle, None)) if middle else ()
        return [_Reply(self.message, self.rows[part], self.predictions[part], True) for part in parts]


def event_ids(batch: Batch, decoded: Decoded, key: str) -> list[Any]:
    """An event without an id gets "partition-offset", or in a list "partition-offset-index"."""
    ids = decoded.events.values(key)
    if None not in ids:
        return ids
    partitions = batch.partitions()[decoded.messages].tolist()
    offsets = batch.offsets()[decoded.messages].tolist()
    places = decoded.places.tolist()
    return [
        own if own is not None else f"{partition}-{offset}" if place < 0 else f"{partition}-{offset}-{place}"
        for own, partition, offset, place in zip(ids, partitions, offsets, places, strict=True)
    ]


def publish(
    backend: Backend, batch: Batch, decoded: Decoded, predictions: list[Prediction], refused: Refused
) -> list[PlacedRefusal]:
    """Answer each message, with its key and trace headers, and wait for the broker.

    Returns the events whose prediction cannot be written or is too large for the topic.
    """
    outbox = _Outbox(backend, batch, decoded)
    kept = accepted(decoded.events.count, refused).nonzero()[0]
    has_lists = decoded.empty_lists or (decoded.places >= 0).any()
    if has_lists or not outbox.send_one_each(predictions, kept, decoded.messages[kept]):
        replies = _replies(decoded, predictions, kept)
        while replies:
            replies = outbox.send(replies)
    return decoded.refusals_of(outbox.failed, "publish")


class _Outbox:
    def __init__(self, backend: Backend, batch: Batch, decoded: Decoded) -> None:
        self._producer, self._topic = backend.producer, backend.config.topics.predictions
        self._keys = batch.keys()
        self._headers = _traces(batch.headers())
        form = backend.config.scorer.format
        self._as_json = decoded.is_json if form == "same" else np.full(len(self._keys), form == "json")
        self._too_large = Refusal(Code.PREDICTION_TOO_LARGE, topic=self._topic)
        self.failed: Refused = {}

    def send_one_each(self, predictions: list[Prediction], rows: Ints, messages: Ints) -> bool:
        """The fast way, for messages of one event each, all in one encoding. False if nothing was sent."""
        if not predictions or (self._as_json[messages] != self._as_json[messages[0]]).any():
            return False
        try:
            values = list(map(self._encoder(messages[0]), predictions))
        except UNWRITABLE:
            return False
        keys, headers = self._keys, self._headers
        if len(values) < len(keys):
            answered = messages.tolist()
            keys, headers = (
                [keys[message] for message in answered],
                [headers[message] for message in answered],
            )
        too_large = self._producer.send(self._topic, values, keys, headers)
        self.failed = {int(rows[index]): self._too_large for index in too_large}
        return True

    def send(self, replies: list[_Reply]) -> list[_Reply]:
        """Returns the halves of the lists that could not go whole."""
        written, values, unfit = [], [], []
        for reply in replies:
            try:
                values.append(
                    self._encoder(reply.message)(reply.predictions if reply.listed else reply.predictions[0])
                )
                written.append(reply)
            except UNWRITABLE:
                unfit.append((reply, Refusal(Code.UNWRITABLE_ID)))
        keys = [self._keys[reply.message] for reply in written]
        headers = [self._headers[reply.message] for reply in written]
        too_large = self._producer.send(self._topic, values, keys, headers)
        unfit += [(written[index], self._too_large) for index in too_large]
        self.failed |= {int(reply.rows[0]): reason for reply, reason in unfit if len(reply.rows) == 1}
        return [half for reply, _ in unfit for half in reply.halves()]

    def _encoder(self, message: int) -> Encode:
        return ENCODERS["json" if self._as_json[message] else "msgpack"]


def _traces(headers: list[Headers | None]) -> list[Headers | None]:
    if not any(headers):
        return headers
    return [own and [one for one in own if one[0].lower().startswith(_TRACE_HEADERS)] for own in headers]


def _replies(decoded: Decoded, predictions: list[Prediction], kept: Ints) -> list[_Reply]:
    """One for each message that has an accepted event or is an empty list, in the messages' order."""
    firsts = np.flatnonzero(np.diff(decoded.messages[kept], prepend=-1))
    messages = decoded.messages[kept[firsts]]
    spans = pairwise([*firsts.tolist(), len(kept)])
    lists = (decoded.places[kept[firsts]] >= 0).tolist()
    replies = [
        _Reply(message, kept[first:stop], predictions[first:stop], listed)
        for message, (first, stop), listed in zip(messages.tolist(), spans, lists, strict=True)
    ]
    replies += [_Reply(message, kept[:0], [], True) for message in decoded.empty_lists]
    return sorted(replies, key=lambda reply: reply.message)
