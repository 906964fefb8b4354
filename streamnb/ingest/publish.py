"""Putting events on a topic."""

import logging
import threading
import time
from collections.abc import Callable, Sequence
from functools import partial
from itertools import repeat
from typing import Any, TypeVar

from msgspec import Struct

from ..broker.outage import Outage
from ..broker.protocol import Headers, MissingTopicError, Producer
from ..errors import UnavailableError
from ..journal.backend import Backend
from ..journal.identities import Identity
from ..messages.refusals import Code, Refusal, Refused
from ..messages.writing import ENCODERS, UNWRITABLE, Encode

log = logging.getLogger(__name__)

Result = TypeVar("Result")

LIST_BYTES = 500_000
"""The most in a message of several events: well under the 1 MB that brokers take by default."""
EVENTS_PER_MESSAGE = 1000
PATIENCE_S = 30.0


class Parcel(Struct, frozen=True, gc=False):
    """Some consecutive events of one of the caller's lists, which are to go as one message."""

    list_index: int
    places: range

    def halves(self) -> list["Parcel"]:
        middle = len(self.places) // 2
        parts = (self.places[:middle], self.places[middle:]) if middle else ()
        return [Parcel(self.list_index, part) for part in parts]


def deliver(
    producer: Producer,
    topic: str,
    parcels: list[Parcel],
    write: Callable[[Parcel], tuple[bytes, bytes | None, Headers | None]],
    list_bytes: float = LIST_BYTES,
    partition: int | None = None,
) -> list[tuple[Parcel, Refusal]]:
    """Publish each parcel as the value, key and headers that `write` gives it, and wait for the broker.

    One that cannot be written or is too large is halved until it goes. Returns the single events that never did.
    """
    refused = []
    while parcels:
        written, values, keys, headers, unfit = [], [], [], [], []
        for parcel in parcels:
            try:
                value, key, own_headers = write(parcel)
            except UNWRITABLE as error:
                unfit.append((parcel, Refusal(Code.UNWRITABLE_EVENT, how="encoded", error=str(error))))
                continue
            if len(value) > list_bytes and len(parcel.places) > 1:
                unfit.append((parcel, _too_large(topic, value)))
            else:
                written.append(parcel)
                values.append(value)
                keys.append(key)
                headers.append(own_headers)
        for index in producer.send(topic, values, keys, headers, partition):
            unfit.append((written[index], _too_large(topic, values[index])))
        refused += [(parcel, refusal) for parcel, refusal in unfit if len(parcel.places) == 1]
        parcels = [half for parcel, _ in unfit for half in parcel.halves()]
    return refused


def _too_large(topic: str, value: bytes) -> Refusal:
    return Refusal(Code.EVENT_TOO_LARGE, size=len(value), topic=topic)


def send(
    producer: Producer,
    topic: str,
    events: Sequence[Any],
    encode: Encode,
    per_message: int,
    headers: Headers | Callable[[range], Headers] = (),
    partition: int | None = None,
    list_bytes: int = LIST_BYTES,
) -> Refused:
    """Publish events, singly or in lists, and wait for the broker. Returns those that could not go.

    An event may be a `msgspec.Raw`. `headers` may be a function of the places in `events` that a message holds.
    """

    def write(parcel: Parcel) -> tuple[bytes, None, Headers]:
        places = parcel.places
        value = encode(events[places.start : places.stop] if per_message > 1 else events[places.start])
        return value, None, headers(places) if callable(headers) else headers

    edges = [*range(0, len(events), per_message), len(events)]
    parcels = list(map(Parcel, repeat(0), map(range, edges, edges[1:])))
    refused = deliver(producer, topic, parcels, write, list_bytes, partition)
    return {parcel.places.start: refusal for parcel, refusal in refused}


def send_packed(
    backend: Backend, topic: str, events: Sequence[Any], in_lists: bool, identity: Identity | None = None
) -> Refused:
    """As `send`, in msgpack messages within the configuration's limits. Makes the topic if it is missing."""
    limits, own_headers = backend.config.limits, backend.config.messages.own_headers
    per_message = min(EVENTS_PER_MESSAGE, limits.events_per_list) if in_lists else 1
    list_bytes = min(LIST_BYTES, limits.message_bytes)

    def headers(places: range) -> Headers:
        return [*identity.part(places).headers(), *own_headers] if identity else own_headers

    encode = ENCODERS["msgpack"]
    attempt = partial(send, backend.producer, topic, events, encode, per_message, headers, None, list_bytes)
    try:
        return attempt()
    except MissingTopicError:
        backend.topic(topic)
        return attempt()


def send_request(
    backend: Backend, events: Sequence[Any], identity: Identity, patience_s: float = PATIENCE_S
) -> Refused:
    """Publish a request's events for learning, and try again through an outage. Returns those that could not go.

    Raises UnavailableError after `patience_s`. Another call with the same identity counts none of them twice.
    """
    topic = backend.config.topics.labeled
    return patiently(lambda: send_packed(backend, topic, events, len(events) > 1, identity), patience_s)


def patiently(attempt: Callable[[], Result], patience_s: float) -> Result:
    """Repeat an attempt that raises UnavailableError, beginning none after `patience_s`."""
    deadline_s, outage = time.monotonic() + patience_s, None
    while True:
        try:
            return attempt()
        except UnavailableError as error:
            if time.monotonic() >= deadline_s:
                raise
            outage = outage or Outage(log, threading.Event())
            outage.wait(error)
