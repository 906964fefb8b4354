"""POST /predict: answers from the replica in memory."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import msgspec
import numpy as np
from msgspec.structs import replace

from streamnb.config.service import ScorerConfig
from streamnb.errors import NoModelError
from streamnb.features.encoder import Encoder
from streamnb.features.field_types import scalar_sources
from streamnb.journal.backend import Backend
from streamnb.journal.replica import Replica, Version
from streamnb.late_labels import join
from streamnb.late_labels.writer import ThreadedLedgerWriter
from streamnb.messages.decoded import Decoded, PlacedRefusal
from streamnb.messages.decoder import Decoder
from streamnb.messages.quoting import quoted
from streamnb.messages.refusals import Refused, accepted
from streamnb.messages.writing import ENCODERS, UNWRITABLE
from streamnb.reports.predictions import Prediction, answer

from ..runtime.vitals import Vitals
from .asgi import JSON, MSGPACK, Problem, flag, parameters, refused
from .batcher import Batcher

_Body = tuple[bytes, bytes]
"""A response's content and its media type."""

# Up to this much is batched and scored on the event loop, where handing it to a thread would cost more.
_QUICK_BYTES, _QUICK_TOP, _QUICK_BYTES_TIMES_CLASSES = 16 << 10, 10, 4 << 20
_BATCH_BYTES = 64 << 10
_MOST_PROBABILITIES = 1_000_000
_MOST_EXPLANATIONS = 1000


class _Question(msgspec.Struct, gc=False):
    body: bytes
    options: ScorerConfig


class Predicting:
    def __init__(self, backend: Backend, replica: Replica, vitals: Vitals) -> None:
        config = backend.config
        self._vitals = vitals
        self._config = config
        self._replica = replica
        self._decoder = Decoder(
            join.decoder_config(config, labeled=False),
            labeled=False,
            scalar_sources=scalar_sources(config.model),
        )
        self._encoder = Encoder(config.settings)
        self._batcher = Batcher(self._score_soon, _BATCH_BYTES)
        self._options = lru_cache(64)(self._parse_options)
        self._warm: Version | None = None
        """The version that was scored last. A version's first use compiles kernels and fills caches."""
        self._ledger = ThreadedLedgerWriter(config, backend.journal) if config.feedback.window_s else None

    async def __call__(self, body: bytes, query: bytes) -> _Body:
        request = _Question(body, self._options(query))
        top = request.options.top
        if len(body) <= _QUICK_BYTES and not request.options.explain and top != "all" and top <= _QUICK_TOP:
            return await self._batcher.submit(request, len(body))
        (reply,) = await asyncio.to_thread(self._score, [request])
        if isinstance(reply, Exception):
            raise reply
        return reply

    def close(self) -> None:
        if self._ledger:
            self._ledger.close()

    def _parse_options(self, query: bytes) -> ScorerConfig:
        given, options = parameters(query, ("top", "explain")), self._config.scorer
        if (top := given.get("top")) == "all":
            options = replace(options, top="all")
        elif top is not None:
            if not (top.isascii() and top.isdecimal() and len(top) < 10):
                raise Problem(400, f'top is {quoted(top)}, not a number of classes or "all"')
            options = replace(options, top=int(top))
        return replace(options, explain=flag(given, "explain", options.explain))

    async def _score_soon(self, requests: list[_Question]) -> Sequence[_Body | Exception]:
        # The event loop waits for nothing: not for the store, an update or a large request.
        with self._replica.reading_if_free() as version:
            if version and version is self._warm and not self._ledger:
                work = sum(len(request.body) for request in requests) * len(version.model.terms.order)
                if work <= _QUICK_BYTES_TIMES_CLASSES:
                    return self._score(requests)
        return await asyncio.to_thread(self._score, requests)

    def _score(self, requests: list[_Question]) -> list[_Body | Exception]:
        alike: dict[int, list[int]] = defaultdict(list)
        for place, request in enumerate(requests):
            alike[id(request.options)].append(place)
        replies: dict[int, _Body | Exception] = {}
        for places in alike.values():
            bodies = [requests[place].body for place in places]
            replies.update(zip(places, self._answer(bodies, requests[places[0]].options), strict=True))
        return [replies[place] for place in range(len(requests))]

    def _answer(self, bodies: list[bytes], options: ScorerConfig) -> list[_Body | Exception]:
        started_s = time.monotonic()
        decoded = self._decoder.decode(bodies)
        events = decoded.events
        try:
            with self._replica.reading() as version:
                if excess := _excess(events.count, len(version.model.terms.order), options):
                    if len(bodies) == 1:
                        return [Problem(413, excess)]
                    return [reply for body in bodies for reply in self._answer([body], options)]
                ids = events.values(self._config.model.id)
                answers = answer(version.model, version.number, self._encoder, events, ids, options)
                self._warm = version
        except NoModelError:
            # A bad event is worth knowing about before there is a model.
            problems = _problems(decoded.refusals(self._encoder.rows(events, {})[1]))
            nothing = "the model has learned nothing yet. Teach it with POST /learn."
            return [problems.get(message) or Problem(503, nothing) for message in range(len(bodies))]
        if self._ledger:
            self._ledger.remember(events, answers.refused)
        refusals = decoded.refusals(answers.refused)
        self._vitals.answered(answers.rows, answers.predictions, refusals, time.monotonic() - started_s)
        problems = _problems(refusals)
        results = _by_message(decoded, answers.predictions, answers.refused)
        return [
            problems.get(message) or _encoded(results[message], as_json)
            for message, as_json in enumerate(decoded.is_json.tolist())
        ]


def _excess(events: int, classes: int, options: ScorerConfig) -> str | None:
    probabilities = events * (classes if options.top == "all" else min(options.top, classes))
    if probabilities > _MOST_PROBABILITIES:
        return f"that is {probabilities:,} probabilities, and the most is {_MOST_PROBABILITIES:,}. Send fewer events."
    if options.explain and events > _MOST_EXPLANATIONS:
        return f"that is {events:,} explanations, and the most is {_MOST_EXPLANATIONS:,}. Send fewer events."
    return None


def _problems(refusals: list[PlacedRefusal]) -> dict[int, Problem]:
    by_message = defaultdict(list)
    for refusal in refusals:
        by_message[refusal.message].append(refusal)
    return {message: refused(own) for message, own in by_message.items()}


def _by_message(decoded: Decoded, predictions: list[Prediction], left_out: Refused) -> dict[int, Any]:
    """An event is answered by a prediction, and a list by a list."""
    kept = accepted(decoded.events.count, left_out) if left_out else np.s_[:]
    results: dict[int, Any] = defaultdict(list)
    for message, place, prediction in zip(
        decoded.messages[kept].tolist(), decoded.places[kept].tolist(), predictions, strict=True
    ):
        if place < 0:
            results[message] = prediction
        else:
            results[message].append(prediction)
    return results


def _encoded(result: Any, as_json: bool) -> _Body | Problem:
    try:
        return (ENCODERS["json"](result), JSON) if as_json else (ENCODERS["msgpack"](result), MSGPACK)
    except UNWRITABLE as error:
        return Problem(422, f"an event's id cannot be written back: {error}")
