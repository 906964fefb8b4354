"""The registry of sizes and classes that all of a model's trainers share."""

from collections.abc import Iterable, Mapping

from ..features.registry import Registry
from ..store.protocol import META, Change, Conflict
from .commits import CLASSES, Journal
from .header import Header, size_values

# Counts the registrations, so that each can be made conditional on having seen all the others.
_REVISION = "registry"


class SharedRegistry(Registry):
    """Raises Conflict once the model has started over."""

    def __init__(self, journal: Journal, header: Header, max_classes: int) -> None:
        super().__init__(max_classes)
        self._journal = journal
        self._header = header
        self._revision: int | None = None
        self.sizes = dict(header.sizes)

    def register(self, sizes: Mapping[str, int], labels: Iterable[str]) -> None:
        labels = list(labels)
        while True:
            self._catch_up()
            proposal = Registry(self.max_classes, self.sizes, self.labels)
            proposal.register(sizes, labels)
            new_labels = proposal.labels - self.labels
            if not new_labels and proposal.sizes == self.sizes:
                return
            revision = (self._revision or 0) + 1
            put = {(CLASSES, label): b"" for label in new_labels} | size_values(proposal.sizes)
            try:
                change = Change(
                    self._header.unchanged(_REVISION), put=put | {(META, _REVISION): b"%d" % revision}
                )
                self._journal.store.apply(change)
            except Conflict:
                continue
            self.sizes, self.labels, self._revision = proposal.sizes, proposal.labels, revision
            return

    def _catch_up(self) -> None:
        header = self._journal.header()
        if not header or header.generation != self._header.generation:
            raise Conflict
        self._header, revision = header, int(header.raw.get(_REVISION, 0))
        if revision != self._revision:
            self.sizes, self.labels = dict(header.sizes), set(self._journal.store.table(CLASSES))
            self._revision = revision
