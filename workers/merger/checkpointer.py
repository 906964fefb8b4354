"""Checkpoints inside the merger: when one is due, and writing it a chunk at a time between batches."""

import time
from collections.abc import Callable
from dataclasses import dataclass

from streamnb.bayes.delta import Delta
from streamnb.bayes.model import Model
from streamnb.journal.checkpoints import Draft
from streamnb.journal.commits import Journal
from streamnb.journal.contents import Chunks
from streamnb.journal.following import Copy
from streamnb.journal.header import Header
from streamnb.journal.records import CarriedChanges

# A checkpoint is due when replaying the logs would take longer than loading one. Both are counted in bytes.
_CELL_BYTES = 18
_STEP_OVERHEAD_BYTES = 16 << 10
_SMALLEST_CHECKPOINT_BYTES = 8 << 20
# While labels flow one is put off, unless the logs need the room.
_SHARE_OF_TIME = 0.01
# Part of what is merged meanwhile has to be written too, so writing must outrun merging.
_WRITTEN_PER_MERGED_BYTE = 4


@dataclass
class _Job:
    model: Model
    version: int
    draft: Draft
    chunks: Chunks
    owed_bytes: int = 0
    worked_s: float = 0.0


class Checkpointer:
    def __init__(self, journal: Journal, max_log_bytes: int, keep_alive: Callable[[], object]) -> None:
        self._journal, self._max_log_bytes, self._keep_alive = journal, max_log_bytes, keep_alive
        self._job: _Job | None = None
        self._rested_at_s = 0.0

    def is_writing(self, copy: Copy) -> bool:
        """A checkpoint is given up if the copy has changed in any way that `merged` was not told of."""
        if self._job and (self._job.model is not copy.model or self._job.version != copy.version):
            self._job = None
        return self._job is not None

    def merged(self, deltas: list[Delta], changes: list[CarriedChanges], size_bytes: int) -> None:
        """These made the next version."""
        if job := self._job:
            job.chunks.merged(deltas, changes)
            job.version += 1
            job.owed_bytes += _WRITTEN_PER_MERGED_BYTE * size_bytes

    def work(self, copy: Copy, header: Header, busy: bool, at_once: bool) -> bool:
        """`header` must end with the copy's last update. Returns whether there is a new checkpoint."""
        started_s = time.monotonic()
        if not copy.model or not (self.is_writing(copy) or self._is_due(copy, copy.model, header, busy)):
            return False
        # After any error, the next checkpoint starts from the beginning.
        job, self._job = self._job or self._begin(copy, copy.model, header), None
        for chunk in job.chunks:
            self._keep_alive()
            job.draft.add(chunk)
            job.owed_bytes = max(job.owed_bytes - len(chunk), 0)
            if not (job.chunks.finished or job.owed_bytes or at_once or header.pressure):
                self._job = job
                job.worked_s += time.monotonic() - started_s
                return False
        keep_previous = not header.pressure and copy.log_bytes < self._max_log_bytes // 4
        job.draft.switch(header, copy.log_bytes, keep_previous)
        self._rested_at_s = started_s + (job.worked_s + time.monotonic() - started_s) / _SHARE_OF_TIME
        return True

    def _is_due(self, copy: Copy, model: Model, header: Header, busy: bool) -> bool:
        kept_bytes = copy.log_bytes + (header.checkpoint.previous_log_bytes if header.checkpoint else 0)
        if kept_bytes > (0 if header.pressure else self._max_log_bytes // 2):
            return True
        replay_bytes = copy.log_bytes + _STEP_OVERHEAD_BYTES * len(copy.step_bytes)
        due = replay_bytes > max(2 * _CELL_BYTES * model.state.cells, _SMALLEST_CHECKPOINT_BYTES)
        return due and not (busy and time.monotonic() < self._rested_at_s)

    def _begin(self, copy: Copy, model: Model, header: Header) -> _Job:
        return _Job(model, copy.version, Draft(self._journal, header), Chunks(copy))
