"""What the entries of the two logs hold. A checkpoint's chunks are updates too."""

import msgspec
from msgspec import Raw, Struct

WAITING_LABELS, SOURCES, FILE_NAMES = "held", "sources", "file_names"
CARRIED = (WAITING_LABELS, SOURCES, FILE_NAMES)
"""The tables that belong to a model's counts, and so go wherever those do: into snapshots and back."""

Carried = dict[str, dict[str, bytes]]
"""Each carried table's values, by key."""
CarriedChanges = dict[str, dict[str, bytes | None]]
"""The same, where None deletes a key."""

NO_TERMS = Raw(msgspec.msgpack.encode(None))


class Commit(Struct, frozen=True):
    """An entry of the log of deltas."""

    deltas: list[Raw]
    next_offsets: dict[int, int]
    dead_letters: int
    topic: str = ""
    """The topic that the offsets belong to."""
    turns: dict[int, int] = msgspec.field(default_factory=dict)
    held: dict[str, bytes | None] = msgspec.field(default_factory=dict)
    imports: list[str] = msgspec.field(default_factory=list)
    """The digests of model files that these deltas come from."""
    carried: CarriedChanges = msgspec.field(default_factory=dict)
    """Filled in by `Journal.commit`."""


class Progress(Struct, frozen=True):
    """How much of the stream a version includes."""

    merged: str = ""
    """The position of its last delta."""
    next_offsets: dict[int, int] = msgspec.field(default_factory=dict)
    dead_letters: int = 0
    topic: str = ""
    turns: dict[int, int] = msgspec.field(default_factory=dict)
    imports: list[str] = msgspec.field(default_factory=list)

    def after(self, position: str, commit: Commit) -> "Progress":
        earlier = self.next_offsets if commit.topic in ("", self.topic) else {}
        return Progress(
            position,
            earlier | commit.next_offsets,
            self.dead_letters + commit.dead_letters,
            commit.topic or self.topic,
            self.turns | commit.turns,
            self.imports + commit.imports,
        )


class Update(Struct, frozen=True):
    """Moves a model to its next version: the sums to add, and the merger's pi and theta for the result.

    In the log of updates, the sums are those in the log of deltas up to `progress.merged`, then `deltas`.
    """

    settings: Raw
    deltas: list[Raw]
    terms: Raw = NO_TERMS
    progress: Progress = Progress()
    carried: CarriedChanges = msgspec.field(default_factory=dict)
    held: dict[str, bytes | None] = msgspec.field(default_factory=dict)
