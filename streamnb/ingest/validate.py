"""Checking events as the workers will, before any of them is sent."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import msgspec
from msgspec import Raw

from ..bayes.model import Model
from ..config.model import ModelConfig
from ..config.section import build
from ..config.service import Config
from ..features.encoder import Encoder
from ..features.registry import Registry
from ..journal.commits import CLASSES, Journal
from ..journal.header import Header
from ..late_labels import join
from ..messages.python_events import Event, PythonEvents
from ..messages.refusals import Code, Refusal, Refused
from .publish import ENCODERS, UNWRITABLE


class _Preview(Registry):
    """Foresees what the trainers' registry will say, and writes nothing: the events may yet be refused."""

    def __init__(
        self, journal: Journal, max_classes: int, sizes: Mapping[str, int], labels: Iterable[str]
    ) -> None:
        super().__init__(max_classes, sizes, labels)
        self._journal = journal

    def register(self, sizes: Mapping[str, int], labels: Iterable[str]) -> None:
        self.labels.update(self._journal.store.table(CLASSES))
        super().register(sizes, labels)


class Outgoing:
    """Remembers the sizes and classes that it has passed, which the trainers may not have reached yet."""

    def __init__(self) -> None:
        self._generation: str | None = None
        self._passed = Registry(0)

    def checked(
        self, given: PythonEvents, config: Config, journal: Journal, header: Header | None, labeled: bool
    ) -> list[Raw]:
        """Each event as msgpack. Raises EventError if any is refused."""
        if header:
            if self._generation not in (None, header.generation):
                self._passed = Registry(0)
            self._generation = header.generation
        sizes = self._passed.sizes | (header.sizes if header else {})
        registry = _Preview(journal, config.limits.classes, sizes, self._passed.labels)
        encoder = Encoder(config.settings, seed=0)
        encoded: list[Raw] = []
        for batch in given.batches():
            records = batch.records()
            if labeled:
                refused = join.refusals(config, journal, encoder, registry, records)
            else:
                refused = encoder.rows(batch.events, sizes)[1]
            given.raise_first(refused, batch.first)
            encoded += _packed(records, config.limits.message_bytes, refused)
            given.raise_first(refused, batch.first)
        self._passed = registry
        return encoded


def _packed(events: Sequence[Event], most_bytes: int, refused: Refused) -> list[Raw]:
    encode, packed = ENCODERS["msgpack"], []
    for row, event in enumerate(events):
        try:
            packed.append(Raw(value := encode(event if type(event) is dict else dict(event))))
        except UNWRITABLE as error:
            refused[row] = Refusal(Code.UNWRITABLE_EVENT, how="written as msgpack", error=str(error))
        else:
            if len(value) > most_bytes:
                refused[row] = Refusal(
                    Code.MESSAGE_TOO_LARGE, what="event", size=len(value), limit=most_bytes
                )
    return packed


def as_stored(own: Config, header: Header, published: Model | None) -> Config:
    """With the stored model's settings. Until a version is published, only those that decide the sums are known."""
    if published and published.settings.model.fold_settings() == header.fold_settings:
        return msgspec.structs.replace(own, **msgspec.structs.asdict(published.settings))
    table: dict[str, Any] = {"name": own.model.name, "fields": {}}
    for path, value in header.fold_settings.items():
        parent, _, key = path.rpartition(".")
        if parent == "model":
            table[key] = value
        else:
            table["fields"].setdefault(parent.removeprefix("model.fields."), {})[key] = value
    for field in table["fields"].values():
        if field["type"] == "text":
            field["family"] = "multinomial"
    return msgspec.structs.replace(own, model=build(ModelConfig, table))
