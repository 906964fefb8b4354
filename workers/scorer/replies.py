"""A batch of event messages to the messages that answer them."""

import math
from contextlib import suppress
from itertools import pairwise, starmap
from operator import attrgetter
from typing import Any

import numpy as np

from streamnb.bayes.arrays import Bools, Ints
from streamnb.broker.protocol import Batch, Headers
from streamnb.ingest.publish import Parcel, deliver
from streamnb.journal.backend import Backend
from streamnb.messages.decoded import Decoded, PlacedRefusal
from streamnb.messages.refusals import Code, Refusal, Refused, accepted
from streamnb.messages.writing import ENCODERS, UNWRITABLE
from streamnb.reports.predictions import Prediction

# The beginnings of the header names of W3C Trace Context, B3, Jaeger, Datadog, Sentry and AWS X-Ray.
_TRACE_HEADERS = (
    "traceparent", "tracestate", "baggage", "b3", "x-b3-", "uber-trace-id", "uberctx-", "x-datadog-",
    "sentry-trace", "x-amzn-trace-id", "x-request-id", "x-correlation-id", "correlation",
)  # fmt: skip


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
    producer, topic = backend.producer, backend.config.topics.predictions
    keys, headers, form = batch.keys(), _traces(batch.headers()), backend.config.scorer.format
    as_json = decoded.is_json if form == "same" else np.full(len(keys), form == "json")
    rows = accepted(decoded.events.count, refused).nonzero()[0]
    messages, listed = decoded.messages[rows], decoded.places[rows] >= 0
    too_large = Refusal(Code.PREDICTION_TOO_LARGE, topic=topic)

    if not (decoded.empty_lists or listed.any()) and (
        values := _in_one_format(predictions, as_json[messages])
    ):
        if len(values) < len(keys):
            answered = messages.tolist()
            keys, headers = [keys[i] for i in answered], [headers[i] for i in answered]
        failed = {int(rows[index]): too_large for index in producer.send(topic, values, keys, headers)}
        return decoded.refusals_of(failed, "publish")

    def write(parcel: Parcel) -> tuple[bytes, bytes | None, Headers | None]:
        message, own = parcel.list_index, predictions[parcel.places.start : parcel.places.stop]
        encode = ENCODERS["json" if as_json[message] else "msgpack"]
        is_single = len(own) == 1 and not listed[parcel.places.start]
        return encode(own[0] if is_single else own), keys[message], headers[message]

    unsent = deliver(producer, topic, _parcels(messages, decoded.empty_lists), write, math.inf)
    failed = {
        int(rows[parcel.places.start]): too_large
        if refusal.code is Code.EVENT_TOO_LARGE
        else Refusal(Code.UNWRITABLE_ID)
        for parcel, refusal in unsent
    }
    return decoded.refusals_of(failed, "publish")


def _in_one_format(predictions: list[Prediction], as_json: Bools) -> list[bytes] | None:
    """The fast way for single events. None if their formats differ, or one cannot be written."""
    if predictions and (as_json == as_json[0]).all():
        with suppress(*UNWRITABLE):
            return list(map(ENCODERS["json" if as_json[0] else "msgpack"], predictions))
    return None


def _traces(headers: list[Headers | None]) -> list[Headers | None]:
    if not any(headers):
        return headers
    return [own and [one for one in own if one[0].lower().startswith(_TRACE_HEADERS)] for own in headers]


def _parcels(messages: Ints, empty_lists: list[int]) -> list[Parcel]:
    """One for each message that has a prediction or is an empty list, in order. `messages` is by prediction."""
    firsts = np.flatnonzero(np.diff(messages, prepend=-1))
    spans = starmap(range, pairwise([*firsts.tolist(), len(messages)]))
    parcels = list(map(Parcel, messages[firsts].tolist(), spans))
    parcels += [Parcel(message, range(0)) for message in empty_lists]
    return sorted(parcels, key=attrgetter("list_index"))
