"""Starting a new generation in place of the current one, as restore, reset and import do."""

import secrets
from dataclasses import dataclass, field
from typing import Any

import msgspec

from ..bayes.model import Model
from ..broker.protocol import Offsets
from ..store.protocol import META, Change, Conflict, sequence
from . import checkpoints
from .commits import CLASSES, GENERATION_TABLES, REPORTS, Journal, Summary
from .contents import Chunks, Contents
from .header import UPDATES, Checkpoint, Header, Lineage, Skip, fresh, log_start, numbered
from .records import Carried, Progress
from .summary import summary_of


@dataclass(frozen=True)
class Beginning:
    """What a generation starts from."""

    fold_settings: dict[str, Any]
    topic: str
    next_offsets: Offsets
    origins: Offsets
    skips: list[Skip]
    era: str | None = None
    """None begins another."""
    model: Model | None = None
    dead_letters: int = 0
    imports: list[str] = field(default_factory=list)
    carried: Carried = field(default_factory=dict)
    lineage: Lineage = field(default_factory=dict)

    @property
    def progress(self) -> Progress:
        return Progress("", self.next_offsets, self.dead_letters, self.topic, {}, self.imports)


def begin(journal: Journal, old: Header, new: Beginning) -> None:
    """Write the counts aside, then switch in one step, which every worker notices at its next read or write.

    Raises Conflict if another generation has taken the place of `old`.
    """
    contents = Contents(new.model)
    contents.progress, contents.carried = new.progress, new.carried
    chunks = Chunks(contents) if new.model else ()
    summary = summary_of(new.model, 0, new.progress) if new.model else Summary()
    with checkpoints.staged(journal, chunks) as staged:
        while (now := journal.header()) and now.generation == old.generation:
            try:
                staged.keep(_switch(now, new, staged, summary))
                return
            except Conflict:
                # Usually the merger has published meanwhile, and the first version must be higher still.
                if staged.is_swept():
                    break
        raise Conflict


def _switch(old: Header, new: Beginning, staged: checkpoints.Staged, summary: Summary) -> Change:
    generation = secrets.token_hex(8)
    version = sequence(old.updates_head) + bool(new.model)
    start = f"{version}:{generation}"
    meta = {UPDATES: start, "start": start, "topic": new.topic, "era": new.era or generation}
    meta |= {f"import:{digest}": "" for digest in new.imports}
    put = {**fresh(generation, new.fold_settings), **{(META, k): v.encode() for k, v in meta.items()}}
    put |= numbered("offset", new.next_offsets) | numbered("origin", new.origins)
    put |= numbered("beginning", new.next_offsets)
    put |= {(table, key): value for table, values in new.carried.items() for key, value in values.items()}
    put[META, "skips"], put[META, "lineage"] = map(msgspec.json.encode, (new.skips, new.lineage))
    put[REPORTS, "summary"] = msgspec.json.encode(msgspec.structs.replace(summary, version=version))
    if old.fold_settings == new.fold_settings:
        put[META, "pin"] = old.raw.get("pin")
    if new.model:
        put |= numbered("size", new.model.sizes) | {(CLASSES, label): b"" for label in new.model.state.labels}
        put[META, "checkpoint"] = msgspec.json.encode(
            Checkpoint(staged.id, staged.chunks, start, log_start(generation))
        )
        put[checkpoints.INDEX, staged.id] = b""
    swept = {old.checkpoint.id, old.checkpoint.previous_id} - {""} if old.checkpoint else set()
    put |= {(checkpoints.INDEX, other): None for other in swept}
    drop = [META, *GENERATION_TABLES, *map(checkpoints.table, swept)]
    return Change(old.unchanged(UPDATES, "checkpoint", "pin"), drop=drop, put=put)
