"""Delivering what was refused, with the reason, to the dead-letter topic."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby, islice

from streamnb.backend import Backend
from streamnb.broker.protocol import Batch, Headers
from streamnb.errors import StreamnbError
from streamnb.features.messages import Refusal, list_items

from .worker import Timer

PREFIX = "__streamnb.errors."
CUT = PREFIX + "cut"
"""On a letter that was too large for its topic: the length that its value had."""

_LETTERS_PER_SEND = 1000


@dataclass(frozen=True)
class _Letter:
    key: bytes | None
    value: bytes | None
    own_headers: Headers
    error_headers: dict[str, bytes]

    def cut(self) -> "_Letter":
        """Smaller: first the value is halved down to nothing, then the key and the sender's headers go."""
        marked = {CUT: b"%d" % len(self.value or b"")} | self.error_headers
        if self.value:
            return replace(self, value=self.value[: len(self.value) // 2], error_headers=marked)
        if self.key or self.own_headers:
            return _Letter(None, self.value, (), marked)
        raise StreamnbError(
            "the dead-letter topic refuses even an empty message. Raise its max.message.bytes."
        )


class DeadLetters:
    def __init__(self, backend: Backend, source_topic: str, log: logging.Logger) -> None:
        self._backend = backend
        self._topic = backend.config.topics.dead_letters
        self._source_topic = source_topic
        self._log = log
        self._log_timer = Timer(10)
        backend.topic(self._topic)

    def deliver(self, batch: Batch, refusals: Sequence[Refusal], accepted: int) -> None:
        """Return once the broker has every one of them. `accepted` counts the batch's other events."""
        letters = self._letters(batch, refusals)
        while waiting := list(islice(letters, _LETTERS_PER_SEND)):
            while waiting:
                too_large = self._backend.producer.send(
                    self._topic,
                    [letter.value for letter in waiting],
                    [letter.key for letter in waiting],
                    [[*letter.own_headers, *letter.error_headers.items()] for letter in waiting],
                )
                waiting = [waiting[index].cut() for index in too_large]
        # A reason quotes the message, and logs are often kept less carefully than topics.
        if refusals and self._log_timer.due():
            self._log_timer.restart()
            self._log.warning(
                "refused %d in one batch; `streamnb tail dead-letters --from-start` says why", len(refusals)
            )

    def _letters(self, batch: Batch, refusals: Sequence[Refusal]) -> Iterator[_Letter]:
        for index, group in groupby(refusals, lambda refusal: refusal.message):
            message = batch.message(index)
            own_headers = [header for header in message.headers or () if not header[0].startswith(PREFIX)]
            items: list[bytes] = []
            for refusal in group:
                value = message.value
                if refusal.index is not None and value:
                    # Only the refused event goes: its neighbours have counted, and must not be sent again.
                    items = items or list_items(value)
                    value = items[refusal.index]
                facts = {
                    "topic": self._source_topic,
                    "partition": message.partition,
                    "offset": message.offset,
                }
                facts |= {
                    "index": refusal.index or 0,
                    "stage": refusal.stage,
                    "exception.message": refusal.reason,
                }
                headers = {PREFIX + name: str(fact).encode(errors="replace") for name, fact in facts.items()}
                yield _Letter(message.key, value, own_headers, headers)
