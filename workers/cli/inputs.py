"""Reading the files named on a command line, with progress and a report of the rows refused."""

from collections.abc import Generator, Iterable
from typing import TYPE_CHECKING

import typer

from .terminal import progress, say, warn

if TYPE_CHECKING:
    from streamnb.config.service import Config
    from streamnb.files.read.chunk import Chunk

_ROWS_REPORTED = 100


class Inputs:
    """A command refuses rows with `chunk.refuse`, and they are reported when it asks for the next chunk."""

    def __init__(
        self, config: "Config", paths: Iterable[str], labeled: bool, keep_columns: bool = False
    ) -> None:
        from streamnb.files.read.source import require

        # Notice a mistyped name before any file is used.
        for path in paths:
            require(path)
        self._config, self._labeled, self._keep_columns = config, labeled, keep_columns
        self.accepted = self.refused = 0

    def chunks(self, path: str, show_progress: bool = True) -> Generator["Chunk", None, None]:
        from streamnb.files.read.reader import read
        from streamnb.files.read.source import display_name

        name, rows_before = display_name(path), self.accepted + self.refused
        config, labeled = self._config, self._labeled
        late_labels = labeled and bool(config.feedback.window_s)
        chunks = read(path, config.files, config.model, labeled, self._keep_columns, late_labels=late_labels)
        with progress(name, show_progress) as show:
            for chunk in chunks:
                warn(chunk.warnings)
                yield chunk
                for line, reason in chunk.refused[: max(_ROWS_REPORTED - self.refused, 0)]:
                    say(f"{name}, line {line}: {reason}")
                self.accepted += len(chunk.events)
                self.refused += len(chunk.refused)
                show(chunk.done_bytes, chunk.total_bytes, f"{self.accepted:,} rows")
        if self.accepted + self.refused == rows_before:
            past = f" past the {config.files.skip:,} lines that skip drops" if config.files.skip else ""
            warn([f"{name} has no rows{past}."])

    def finish(self) -> None:
        """Exit with status 1 if any row was refused."""
        if self.refused:
            shown = f"; the first {_ROWS_REPORTED} are shown" if self.refused > _ROWS_REPORTED else ""
            say(f"streamnb: refused {self.refused:,} of {self.accepted + self.refused:,} rows{shown}")
            raise typer.Exit(1)
