"""Where a trainer resumes: the stored offsets, once they have been compared with the topic."""

import logging
from functools import partial

from ..broker.gaps import accept_or_raise, bridged, gaps
from ..broker.protocol import Offsets, Topic
from ..config.service import Config
from ..store.protocol import Change
from .backend import Backend
from .header import Header, coverage_values
from .records import Commit
from .trainer_group import TrainerGroup


def start_offsets(config: Config, topic: Topic) -> Offsets:
    """Where a model begins in a topic that is new to it."""
    return topic.end_offsets if config.kafka.start == "latest" else topic.first_offsets


class Positions:
    def __init__(self, backend: Backend, accept_gap: bool, log: logging.Logger) -> None:
        self._backend, self._config, self._journal = backend, backend.config, backend.journal
        self._gap = partial(accept_or_raise, accepts=accept_gap, log=log)
        self._log = log

    def settle(self) -> Header:
        """A header whose offsets the topic holds in every partition. Raises GapError and Conflict."""
        name = self._config.topics.labeled
        while True:
            # In this order, no offset that another trainer stores meanwhile can lie past the topic's end.
            header = self._journal.open(self._config.model.fold_settings())
            topic = self._backend.topic(name)
            qualified = topic.qualified(name)
            if header.topic is None:
                self._journal.adopt(header, qualified, self._first_starts(topic))
            elif header.topic != qualified:
                was = header.topic.partition("/")[0]
                change = (
                    f"{name} has been deleted and made again"
                    if was == name
                    else f"the model learns from {was}, not {name}"
                )
                self._gap(f"{change}, so whatever lay past the offsets {header.offsets} is missing")
                starts = topic.first_offsets if was == name else start_offsets(self._config, topic)
                # In a topic that it has read before, it goes on where it stopped.
                self._journal.adopt(
                    header, qualified, {} if qualified in header.coverage.next_offsets else starts
                )
            elif added := topic.end_offsets.keys() - header.offsets.keys():
                self._journal.adopt(header, qualified, dict.fromkeys(added, 0))
            elif missing := gaps(name, topic, header.offsets):
                # Another trainer may have read on before retention came by.
                if (now := self._journal.header()) and now.offsets == header.offsets:
                    self._gap("; ".join(missing.values()))
                    start = {partition: header.offsets[partition] for partition in missing}
                    self._bridge(header, qualified, start, bridged(topic, start))
            else:
                return header

    def _bridge(self, header: Header, topic: str, start: Offsets, end: Offsets) -> None:
        unread = Change(
            put=coverage_values(header.coverage.passing_to({topic: end}), header.coverage.next_offsets)
        )
        limit = self._config.merger.max_log_bytes
        self._journal.commit(header, {topic: start}, Commit([], {topic: end}, 0), {}, limit, unread)

    def _first_starts(self, topic: Topic) -> Offsets:
        """Where an empty store begins. If the group has commits, the store was lost and is learned again."""
        if not (noted := TrainerGroup(self._backend).start_offsets()):
            return start_offsets(self._config, topic)
        self._log.warning(
            "the store is empty but the group has commits, so learning starts again from its first offsets"
        )
        return {partition: noted.get(partition, 0) for partition in topic.end_offsets}
