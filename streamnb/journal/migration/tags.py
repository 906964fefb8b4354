"""The identities of the rows that format 1 sent from files.

Format 1 tagged each message of a file with a *run*, one for each time that a file's content was learned, and
with the *attempt* that sent it. After an interruption it put a *fence* in each partition, behind which that
attempt's messages never count. Such messages stay on the topic, so trainers go on reading them through this.
"""

import os
from contextlib import closing, suppress
from typing import Annotated

import msgspec
import numpy as np
from msgspec import Meta, Struct, field
from msgspec.structs import replace

from ...bayes import wire
from ...bayes.arrays import Ints
from ...broker.protocol import Batch
from ...config.service import Config
from ...errors import DeniedError, FormatError
from ...messages.parsing import list_items
from ...store import open_store
from ...store.protocol import Change, Store
from .. import files
from ..identities import Identity, SourceFile, pack_numbers
from ..records import decoded
from ..row_sets import RowSet

FILE_HEADER = "__streamnb.file"
RECORDS, _FENCES = "files", "fences"

_Number = Annotated[int, Meta(ge=0, lt=2**62)]
Spans = list[tuple[_Number, _Number]]
"""The first and the last number of each range of rows."""


class _Tag(Struct):
    model: str
    run: str
    attempt: str
    columns: str = ""
    spans: Spans = field(default_factory=list)
    is_fence: bool = False


class _RunFile(Struct):
    """From a file's record in either format."""

    path: str = ""
    size: int = 0
    digest: str = ""
    started_s: float = 0
    source: str = ""
    runs: list[str] = field(default_factory=list)


class Tags:
    """Reads the tagged messages of one topic, whose batches it must be given in order.

    A tag does not name its file. With `config`, that is looked up in the store of the model that it was sent to.
    """

    def __init__(self, store: Store, topic: str | None, config: Config | None = None) -> None:
        self._store, self._topic, self._config = store, topic, config
        self._files: dict[str, dict[str, _RunFile]] = {}
        self._fences: dict[str, dict[str, int]] = {}

    def read(self, batch: Batch) -> tuple[dict[int, Identity], set[int], Change]:
        """The messages' identities, the indices of those behind a fence, and the write of any new fences."""
        identities, shut_out, put = {}, set(), {}
        for at, tag in batch.decoded_headers(FILE_HEADER, _Tag).items():
            # A value that is no list is left for the decoder to refuse.
            with suppress(ValueError, RecursionError, msgspec.DecodeError):
                message = batch.message(at)
                fences = self._fences_in(key := f"{self._topic}:{message.partition}")
                if tag.is_fence:
                    fences[tag.attempt] = min(fences.get(tag.attempt, message.offset), message.offset)
                    put[_FENCES, key] = msgspec.json.encode(fences)
                elif message.offset > fences.get(tag.attempt, message.offset):
                    shut_out.add(at)
                elif tag.spans:
                    numbers = pack_numbers(_spread(tag.spans, len(list_items(message.value or b""))))
                    file = self._file_of(tag)
                    identities[at] = Identity(file.source, rows_in(tag.spans).edges, numbers, file)
        return identities, shut_out, Change(put=put)

    def _file_of(self, tag: _Tag) -> SourceFile:
        if tag.model not in self._files:
            self._files[tag.model] = _run_files(self._config, tag.model) if self._config else {}
        one = self._files[tag.model].get(source := run_source(tag.run), _RunFile())
        name = os.path.basename(one.path)
        return SourceFile(name, one.size, one.digest, source, tag.model, tag.columns)

    def _fences_in(self, key: str) -> dict[str, int]:
        if key not in self._fences:
            stored = self._store.get(_FENCES, [key])[0] or b"{}"
            self._fences[key] = decoded(stored, dict[str, int], f"a fence in {self._store.address}")
        return self._fences[key]


def _run_files(config: Config, model: str) -> dict[str, _RunFile]:
    """The first file of each source. That model may not have been migrated, or this user may not read it."""
    config = replace(config, model=replace(config.model, name=model))
    with suppress(DeniedError, FormatError), closing(open_store(config)) as store:
        stored = store.table(RECORDS) | store.table(files.FILES)
        found = [wire.decode(v, _RunFile) for key, v in stored.items() if key not in ("turn", files.REVISION)]
        found.sort(key=lambda one: -one.started_s)
        return {one.source or run_source(one.runs[-1]): one for one in found}
    return {}


def run_source(run: str) -> str:
    return f"run:{run}"


def rows_in(spans: Spans) -> RowSet:
    return RowSet.of(*np.array(spans, np.int64).reshape(-1, 2).T)


def _spread(spans: Spans, events: int) -> Ints:
    """A tag has no number for each event. These are the true ones unless a row takes several lines or shares one."""
    line, candidates = 1 << files.LINE_BITS, []
    for first, last in spans:
        step = line if last - first >= line else 1
        steps = (last - first) // step
        candidates.append(first + step * np.linspace(0, steps, min(steps + 1, events)).astype(np.int64))
    numbers = np.concatenate(candidates)
    chosen: Ints = numbers[np.linspace(0, len(numbers) - 1, events).round().astype(np.int64)]
    return chosen
