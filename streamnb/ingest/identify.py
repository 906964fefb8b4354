"""Identities for the events of a request: a call of `Client.learn`, a POST to /learn, or a piece of a pipe."""

import re
import secrets
from collections.abc import Sequence
from hashlib import blake2b
from typing import Any

from msgspec import Raw
from msgspec.msgpack import Ext

from ..journal.identities import REQUEST, Identity
from ..messages.parsing import parse_items
from ..messages.refusals import RefusalError
from ..messages.writing import ENCODERS

# A source's random part, a first row, and a digest of those two with the events.
_RETRY_KEY = re.compile(r"([0-9a-f]{24})-([0-9]{1,18})-([0-9a-f]{32})")
_FAILURES_KEPT = 100_000


class Requests:
    """Numbers one sender's events as the rows of one source, so that the store keeps one range for them all.

    It is for one thread at a time, and a forked process needs its own.
    """

    def __init__(self) -> None:
        self._source = REQUEST + secrets.token_hex(12)
        self._next = 0

    def identify(self, events: int) -> Identity:
        self._next += events
        return Identity(self._source, [self._next - events, self._next])


def keyed_identity(key: str, body: bytes, events: int) -> Identity:
    """For a request with an idempotency key. The same key with other events gives another identity."""
    if (match := _RETRY_KEY.fullmatch(key)) and match[3] == _digest(body, f"{match[1]}-{match[2]}"):
        return Identity(REQUEST + match[1], [int(match[2]), int(match[2]) + events])
    return Identity(REQUEST + _digest(body, key), [0, events])


def retry_key(identity: Identity, body: bytes) -> str:
    """The key with which `keyed_identity` gives these events the identity that `Requests` gave them."""
    place = f"{identity.source.removeprefix(REQUEST)}-{identity.rows[0]}"
    return f"{place}-{_digest(body, place)}"


class FailedRequests:
    """The identities of requests that may have arrived in part, for when their events are given again."""

    def __init__(self) -> None:
        self._identities: dict[str, list[Identity]] = {}
        self._lengths: set[int] = set()

    def keep(self, events: Sequence[Raw], identity: Identity) -> None:
        self._identities.setdefault(_digest(ENCODERS["msgpack"](events)), []).append(identity)
        self._lengths.add(len(events))
        if len(self._identities) > _FAILURES_KEPT:
            del self._identities[next(iter(self._identities))]

    def take(self, events: Sequence[Raw]) -> Identity | None:
        # Most requests are spared the digest.
        if len(events) not in self._lengths:
            return None
        digest = _digest(ENCODERS["msgpack"](events))
        identities = self._identities.pop(digest, [])
        if len(identities) > 1:
            self._identities[digest] = identities[1:]
        return identities[0] if identities else None


def _digest(body: bytes, key: str = "") -> str:
    """Of a key and a message's events, whichever way they were serialised."""
    try:
        text = ascii((key, _canonical(parse_items(body))))
    except (RefusalError, RecursionError):
        # The model can use an event in which some key that it does not read is too deep to parse.
        text = ascii((key, body))
    return blake2b(text.encode(), digest_size=16).hexdigest()


def _canonical(value: Any) -> Any:
    """With maps in the order of their keys, and 1.0 as 1."""
    if type(value) is dict:
        return {key: _canonical(value[key]) for key in sorted(value, key=str)}
    if type(value) is list:
        return list(map(_canonical, value))
    if type(value) is Ext:
        return value.code, bytes(value.data)
    return int(value) if type(value) is float and value.is_integer() else value
