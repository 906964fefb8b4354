"""Reading the published model: a checkpoint, and then each update with the deltas that it takes in."""

import mmap
from dataclasses import dataclass

from ..bayes import wire
from ..errors import FormatError
from ..store.protocol import Conflict, Entry, sequence
from . import checkpoints
from .commits import Journal
from .contents import Contents
from .header import DELTAS, UPDATES, Header, log_start
from .records import Commit, Update

_ENTRIES_PER_READ = 64


@dataclass(frozen=True)
class Step:
    """From one version to the next."""

    head: str
    merged: str
    update: Update
    commits: list[Commit]
    size_bytes: int


class Copy(Contents):
    """One generation's model, as of the update `head` and the delta `merged`."""

    def __init__(self, header: Header, carries: bool) -> None:
        super().__init__(carries=carries)
        self.header = header
        """As it was when last read."""
        self.head = header.checkpoint.position if header.checkpoint else header.start
        self.merged = header.checkpoint.merged if header.checkpoint else log_start(header.generation)
        self.step_bytes: dict[int, int] = {}
        """The size of each update since the checkpoint, with its deltas, by version."""
        self.log_bytes = 0

    @property
    def version(self) -> int:
        return sequence(self.head)

    def advance(self, step: Step) -> None:
        self.take(step.update, step.commits)
        self.moved(step.head, step.merged, step.size_bytes)

    def moved(self, head: str, merged: str, size_bytes: int) -> None:
        self.head, self.merged = head, merged
        if self.version > _included(self.header):
            self.step_bytes[self.version] = size_bytes
            self.log_bytes += size_bytes

    def saw(self, header: Header) -> None:
        """Raises Conflict if the store has gone back to an earlier checkpoint."""
        if (included := _included(header)) < _included(self.header):
            raise Conflict
        if header.checkpoint != self.header.checkpoint:
            self.step_bytes = {
                version: size for version, size in self.step_bytes.items() if version > included
            }
            self.log_bytes = sum(self.step_bytes.values())
        self.header = header


def _included(header: Header) -> int:
    """The last version that the checkpoint includes."""
    return sequence(header.checkpoint.position if header.checkpoint else header.start)


def steps(journal: Journal, after: Copy | Step, wait_s: float = 0) -> list[Step]:
    """The next few. Raises Conflict if the logs do not hold them whole."""
    entries = journal.following(UPDATES, after.head, _ENTRIES_PER_READ, wait_s)
    updates = [wire.decode(entry.payload, Update) for entry in entries]
    merged, found = after.merged, []
    wanted = sequence(updates[-1].progress.merged or merged) - sequence(merged) if updates else 0
    deltas: list[Entry] = journal.following(DELTAS, merged, wanted) if wanted > 0 else []
    for entry, update in zip(entries, updates, strict=True):
        count = sequence(update.progress.merged or merged) - sequence(merged)
        own, deltas = deltas[:count], deltas[count:]
        merged = own[-1].position if own else merged
        if update.progress.merged not in ("", merged):
            raise Conflict
        commits = [wire.decode(delta.payload, Commit) for delta in own]
        found.append(
            Step(entry.position, merged, update, commits, sum(len(one.payload) for one in (entry, *own)))
        )
    return found


def load(journal: Journal, header: Header, carries: bool) -> Copy:
    """The model as of this header, or later. Raises Conflict if the store has moved on too far meanwhile."""
    copy = Copy(header, carries)
    # Everything is fetched before anything is applied, so that a slow reader is not overtaken by trimming.
    chunks = list(map(_mapped, checkpoints.read(journal, header.checkpoint))) if header.checkpoint else []
    fetched: list[Step] = []
    last: Copy | Step = copy
    try:
        while sequence(last.head) < sequence(header.updates_head):
            fetched += (more := steps(journal, last))
            if not more:
                raise Conflict
            last = more[-1]
    except Conflict:
        now = journal.header()
        if now and now.unchanged(UPDATES, "checkpoint") == header.unchanged(UPDATES, "checkpoint"):
            raise FormatError(
                f"{journal.store.address} has lost the model's updates after {sequence(last.head)}"
            ) from None
        raise
    chunks.reverse()
    while chunks:
        copy.apply(chunks.pop()[:])
    for step in fetched:
        copy.advance(step)
    return copy


def _mapped(chunk: bytes) -> mmap.mmap:
    """In memory that goes back to the system when it is dropped, as the heap's would not."""
    held = mmap.mmap(-1, len(chunk) or 1)
    held.write(chunk)
    return held
