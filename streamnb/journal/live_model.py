"""Reading the published model: a checkpoint, and then each update with the commits that it takes in."""

import mmap
from dataclasses import dataclass

from ..bayes import wire
from ..errors import FormatError
from ..store.protocol import Conflict, sequence
from . import checkpoints
from .commits import Journal
from .contents import Contents, empty_tables
from .header import DELTAS, UPDATES, Header
from .records import Commit, Update

_ENTRIES_PER_READ = 64


@dataclass(frozen=True)
class Transition:
    """From one version to the next."""

    head: str
    update: Update
    commits: list[Commit]
    size_bytes: int


class LiveModel(Contents):
    """One generation's model, as of the update `head`."""

    def __init__(self, header: Header, carries: bool) -> None:
        super().__init__(carried=empty_tables(carries))
        self.header = header
        """As it was when last read."""
        self.head = _checkpointed(header)
        self.version_bytes: dict[int, int] = {}
        """For each version since the checkpoint, the size of its update and commits."""
        self.log_bytes = 0

    @property
    def version(self) -> int:
        return sequence(self.head)

    @property
    def can_predict(self) -> bool:
        return bool(self.model and len(self.model.terms.order))

    @property
    def merged(self) -> str:
        """The position in the log of deltas after which the commits are still to be merged."""
        return self.progress.merged or f"0:{self.header.generation}"

    @property
    def offsets(self) -> dict[int, int]:
        """How far into the labeled topic this version reaches."""
        return self.header.start_offsets | self.progress.next_offsets.get(self.header.topic or "", {})

    def advance(self, transition: Transition) -> None:
        self.take(transition.update, transition.commits)
        self.moved(transition.head, transition.size_bytes)

    def moved(self, head: str, size_bytes: int) -> None:
        self.head = head
        if self.version > sequence(_checkpointed(self.header)):
            self.version_bytes[self.version] = size_bytes
            self.log_bytes += size_bytes

    def saw(self, header: Header) -> None:
        """Raises Conflict if the store has gone back to an earlier checkpoint."""
        if (included := sequence(_checkpointed(header))) < sequence(_checkpointed(self.header)):
            raise Conflict
        if header.checkpoint != self.header.checkpoint:
            self.version_bytes = {v: size for v, size in self.version_bytes.items() if v > included}
            self.log_bytes = sum(self.version_bytes.values())
        self.header = header


def _checkpointed(header: Header) -> str:
    """The position in the log of updates from which a replica reads on."""
    return header.checkpoint.position if header.checkpoint else header.start


def transitions(journal: Journal, head: str, merged: str, wait_s: float = 0) -> list[Transition]:
    """The next few after these positions in the two logs. Raises Conflict if those do not hold them whole."""
    entries = journal.following(UPDATES, head, _ENTRIES_PER_READ, wait_s)
    updates = [wire.decode(entry.payload, Update) for entry in entries]
    wanted = sequence(updates[-1].progress.merged or merged) - sequence(merged) if updates else 0
    deltas = journal.following(DELTAS, merged, wanted) if wanted > 0 else []
    found = []
    for entry, update in zip(entries, updates, strict=True):
        count = sequence(update.progress.merged or merged) - sequence(merged)
        own, deltas = deltas[:count], deltas[count:]
        merged = own[-1].position if own else merged
        if update.progress.merged not in ("", merged):
            raise Conflict
        commits = [wire.decode(delta.payload, Commit) for delta in own]
        size_bytes = sum(len(one.payload) for one in (entry, *own))
        found.append(Transition(entry.position, update, commits, size_bytes))
    return found


def load(journal: Journal, header: Header, carries: bool) -> LiveModel:
    """The model as of this header, or later. Raises Conflict if the store has moved on too far meanwhile."""
    live, checkpoint = LiveModel(header, carries), header.checkpoint
    # Everything is fetched before anything is applied, so that a slow reader is not overtaken by trimming.
    chunks: list[mmap.mmap] = []
    fetched: list[Transition] = []
    head, merged = live.head, live.merged
    if checkpoint:
        stored = checkpoints.read(journal, checkpoint.id, checkpoint.chunks, "the model's checkpoint")
        chunks, merged = list(map(_mapped, stored)), checkpoint.merged
    try:
        while sequence(head) < sequence(header.updates_head):
            if not (more := transitions(journal, head, merged)):
                raise Conflict
            fetched += more
            head, merged = more[-1].head, more[-1].update.progress.merged or merged
    except Conflict:
        now = journal.header()
        if now and now.unchanged(UPDATES, "checkpoint") == header.unchanged(UPDATES, "checkpoint"):
            raise FormatError(
                f"{journal.store.address} has lost the model's updates after {sequence(head)}"
            ) from None
        raise
    chunks.reverse()
    while chunks:
        live.apply(chunks.pop()[:])
    for transition in fetched:
        live.advance(transition)
    return live


def _mapped(chunk: bytes) -> mmap.mmap:
    """In memory that goes back to the system when it is dropped, as the heap's would not."""
    mapped = mmap.mmap(-1, len(chunk) or 1)
    mapped.write(chunk)
    return mapped
