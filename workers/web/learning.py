"""POST /learn: validates a whole request, publishes it, and perhaps waits for the model to have it."""

import asyncio
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import msgspec

from streamnb.bayes.model import Model
from streamnb.bayes.tuning.weights import THINNER, thinnest_share
from streamnb.broker.gaps import reached
from streamnb.broker.protocol import Offsets
from streamnb.config.section import seconds
from streamnb.features.encoder import Encoder
from streamnb.features.field_types import scalar_sources
from streamnb.features.registry import Registry
from streamnb.ingest.publish import LIST_BYTES
from streamnb.journal.backend import Backend
from streamnb.journal.registry import SharedRegistry
from streamnb.journal.replica import Replica
from streamnb.late_labels import join
from streamnb.messages.decoded import Decoded, PlacedRefusal
from streamnb.messages.decoder import Decoder
from streamnb.messages.parsing import is_json, list_items, parse
from streamnb.messages.refusals import Refused
from streamnb.store.protocol import Conflict

from .batcher import Batcher
from .exchange import Problem, flag, parameters, refused

_BATCH_BYTES = 4 << 20


class Receipt(msgspec.Struct, omit_defaults=True):
    accepted: int
    """How many events the broker has acknowledged."""
    version: int | None = None
    """With `wait`, a version that includes them."""
    note: str | None = None
    """With `wait`, why predictions do not show them yet."""


@dataclass(frozen=True)
class _Request:
    body: bytes
    waits: bool


@dataclass(frozen=True)
class _Sent:
    events: int
    ends: Offsets
    """Where the topic ended afterwards, if the request waits."""


class Learning:
    def __init__(self, backend: Backend, replica: Replica) -> None:
        self._backend, self._config = backend, backend.config
        self._replica = replica
        self._decoder = Decoder(self._config, labeled=True, scalar_sources=scalar_sources(self._config.model))
        self._encoder = Encoder(self._config.settings)
        self._batcher = Batcher(self._publish_soon, _BATCH_BYTES)
        # A thread of its own, so that a broker that is away holds up nothing else.
        self._thread = ThreadPoolExecutor(1, "learning")
        self._registry: SharedRegistry | None = None
        self._generation = ""
        self._stopping = False

    async def __call__(self, body: bytes, query: bytes) -> tuple[int, Receipt]:
        waits = flag(parameters(query, ("wait",)), "wait")
        sent = await self._batcher.submit(_Request(body, waits), len(body))
        if not waits or not sent.events:
            return 200, Receipt(sent.events)
        return await self._wait(sent)

    def stop_waiting(self) -> None:
        """Have every request that waits answered now, so that none is cut off and then sent again."""
        self._stopping = True

    def close(self) -> None:
        self._thread.shutdown()

    async def _publish_soon(self, requests: list[_Request]) -> Sequence[_Sent | Exception]:
        return await asyncio.get_running_loop().run_in_executor(self._thread, self._publish, requests)

    def _publish(self, requests: list[_Request]) -> list[_Sent | Exception]:
        topic = self._config.topics.labeled
        counts: dict[int, int] = {}
        problems: dict[int, Problem] = {}
        for place, request in enumerate(requests):
            decoded = self._decoder.decode([request.body])
            if refusals := self._refusals(request.body, decoded):
                problems[place] = refused(refusals)
            else:
                counts[place] = decoded.events.count
        messages = {
            place: sorted(_messages(requests[place].body, count), key=len)
            for place, count in counts.items()
            if count
        }
        # A request's largest message goes first, so that one which the topic will not take leaves nothing behind.
        places, largest = list(messages), [own.pop() for own in messages.values()]
        for index in self._send(largest):
            del messages[places[index]]
            problems[places[index]] = Problem(
                413, f"{topic} takes no message of {len(largest[index]):,} bytes. Send less at a time."
            )
        rest = [(place, message) for place, own in messages.items() for message in own]
        for index in self._send([message for _, message in rest]):
            problems[rest[index][0]] = Problem(502, f"{topic} took only a part of the events")
        waits = any(requests[place].waits for place in messages)
        ends = self._backend.topic(topic).end_offsets if waits else {}
        return [problems.get(place) or _Sent(counts[place], ends) for place in range(len(requests))]

    def _send(self, messages: list[bytes]) -> list[int]:
        """Returns those that were too large."""
        own = self._config.messages.own_headers
        headers = [own] * len(messages) if own else None
        return (
            self._backend.producer.send(self._config.topics.labeled, messages, None, headers)
            if messages
            else []
        )

    def _refusals(self, body: bytes, decoded: Decoded) -> list[PlacedRefusal]:
        """What a trainer would refuse. Only a request that is sound throughout may claim a new class or size."""
        while True:
            try:
                shared = self._shared_registry()
                known = set(shared.labels), dict(shared.sizes)
                trial = Registry(shared.max_classes, shared.sizes, shared.labels)
                refusals = decoded.refusals(self._refused(body, decoded, trial))
                if refusals or (trial.labels, trial.sizes) == known:
                    return refusals
                # Asking for nothing reads what others have registered, which may change the verdict.
                shared.register({}, ())
                if (shared.labels, shared.sizes) == known:
                    return decoded.refusals(self._refused(body, decoded, shared))
            except Conflict:
                self._registry = None

    def _refused(self, body: bytes, decoded: Decoded, registry: Registry) -> Refused:
        found = self._encoder.labeled(decoded.events, registry).refused
        if not found or not self._config.feedback.window_s:
            return found
        # They may be late labels, which have an id in place of the fields.
        parsed = parse(body)
        rows = [row for row in (parsed if isinstance(parsed, list) else [parsed]) if isinstance(row, dict)]
        return join.refusals(self._config, self._backend.journal, self._encoder, registry, rows)

    def _shared_registry(self) -> SharedRegistry:
        """Kept between requests, so that known classes can be taught while the store is away."""
        copy, journal = self._replica.copy, self._backend.journal
        if not self._registry or (copy and copy.header.generation != self._generation):
            header = journal.open(self._config.model.fold_settings())
            registry = SharedRegistry(journal, header, self._config.limits.classes)
            registry.register({}, ())
            self._registry, self._generation = registry, header.generation
        return self._registry

    async def _wait(self, sent: _Sent) -> tuple[int, Receipt]:
        deadline_s, pause_s = time.monotonic() + seconds(self._config.web.wait), 0.002
        changes: int | None = None
        while time.monotonic() < deadline_s and not self._stopping:
            with self._replica.reading_if_free() as served:
                copy = self._replica.copy
                if served and copy and reached(copy.header.origins | copy.progress.next_offsets, sent.ends):
                    if served.pinned:
                        note = f'predictions come from the snapshot "{served.pinned}" until `streamnb model unpin`.'
                        return 200, Receipt(sent.events, copy.version, note)
                    if served.model is copy.model:
                        changes = served.model.view.changes if changes is None else changes
                        if not _holds_back_a_class(served.model, changes):
                            return 200, Receipt(sent.events, served.number)
            await asyncio.sleep(pause_s := min(1.5 * pause_s, 0.05))
        awaited = "a trainer and a merger" if changes is None else "tuning"
        return 202, Receipt(
            sent.events, note=f"the events are safe and wait for {awaited}. Do not send them again."
        )


def _messages(body: bytes, events: int) -> Iterator[bytes]:
    """The body as it came, or a long list in several shorter ones."""
    if len(body) <= LIST_BYTES or events == 1:
        yield body
        return
    encode = msgspec.json.encode if is_json(body) else msgspec.msgpack.encode
    items: list[msgspec.Raw] = []
    size = 0
    for item in list_items(body):
        if items and size + len(item) > LIST_BYTES:
            yield encode(items)
            items, size = [], 0
        items.append(msgspec.Raw(item))
        size += len(item) + 1
    yield encode(items)


def _holds_back_a_class(model: Model, changes: int) -> bool:
    """A tuned model gives no event to a brand-new class until it has been tuned again."""
    tuning = model.terms.tuning
    return (
        bool(tuning.blends)
        and tuning.changes < changes
        and thinnest_share(model.view) < tuning.thinnest / THINNER
    )
