"""Where a trainer resumes: the stored offsets, once they have been held against the topic."""

import logging

from ..broker.gaps import REMEDY, bridged, gaps
from ..broker.protocol import Offsets, Topic
from ..dead_letters.refusals import Refusals
from ..errors import GapError
from ..store.protocol import Change
from .backend import Backend
from .header import Header
from .records import Commit
from .trainer_group import TrainerGroup


class Positions:
    def __init__(self, backend: Backend, accept_gap: bool, log: logging.Logger) -> None:
        self._backend, self._config, self._journal = backend, backend.config, backend.journal
        self._accept_gap = accept_gap
        self._log = log

    def settle(self) -> Header:
        """A header whose offsets the topic holds in every partition. Raises GapError and Conflict."""
        name = self._config.topics.labeled
        while True:
            # In this order, no offset that another trainer stores meanwhile can lie past the topic's end.
            header = self._journal.open(self._config.model.fold_settings())
            topic = self._backend.topic(name)
            identity = f"{name}/{topic.id}"
            if header.topic is None:
                self._journal.adopt(header, identity, self._origins(topic))
            elif header.topic != identity:
                was = header.topic.partition("/")[0]
                change = (
                    f"{name} has been deleted and made again"
                    if was == name
                    else f"the model learns from {was}, not {name}"
                )
                self._gap(f"{change}, so whatever lay past the offsets {header.offsets} is missing")
                # A topic that the model has left before has been counted up to there.
                left, also = Refusals(self._journal.store, header).switching(identity)
                starts = topic.first_offsets if left or was == name else self._starts(topic)
                self._journal.adopt(header, identity, starts | left, also)
            elif added := topic.end_offsets.keys() - header.offsets.keys():
                self._journal.adopt(header, identity, dict.fromkeys(added, 0))
            elif missing := gaps(name, topic, header.offsets):
                start = {partition: header.offsets[partition] for partition in missing}
                # Another trainer may have read on before retention came by.
                if (now := self._journal.header()) and now.offsets == header.offsets:
                    self._gap("; ".join(missing.values()))
                    end = bridged(topic, start)
                    also = Refusals(self._journal.store, header).skipping(start, end)
                    limit = self._config.merger.max_log_bytes
                    self._journal.commit(
                        header, start, Commit([], end, 0, identity), {}, limit, Change(put=also)
                    )
            else:
                return header

    def _origins(self, topic: Topic) -> Offsets:
        """Where an empty store begins. If the group has commits, the store was lost and is learned again."""
        if not (origins := TrainerGroup(self._backend).origins()):
            return self._starts(topic)
        self._log.warning(
            "the store is empty but the group has commits, so learning starts again from its first offsets"
        )
        return {partition: origins.get(partition, 0) for partition in topic.end_offsets}

    def _starts(self, topic: Topic) -> Offsets:
        return topic.end_offsets if self._config.kafka.start == "latest" else topic.first_offsets

    def _gap(self, what: str) -> None:
        if not self._accept_gap:
            raise GapError(f"{what}. {REMEDY}")
        self._log.warning("accepting a gap: %s", what)
