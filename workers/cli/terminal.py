"""Results go to standard output; progress and everything else to standard error."""

import logging
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import msgspec

_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_JSON = msgspec.json.Encoder()


def printable(text: str) -> str:
    """Users' text with anything that would steer a terminal spelled out."""
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], text)


def say(line: str) -> None:
    print(printable(line), file=sys.stderr, flush=True)


def emit(results: Iterable[Any]) -> None:
    """As JSON Lines."""
    sys.stdout.buffer.write(_JSON.encode_lines(results))
    sys.stdout.buffer.flush()


def show(*renderables: Any) -> None:
    """Tables and text for people, with nothing in them taken as markup."""
    from rich.console import Console

    console = Console(markup=False, emoji=False, highlight=False)
    for renderable in renderables:
        console.print(renderable)


class _Handler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        say(self.format(record))


def start_logging(level: int) -> None:
    handler = _Handler()
    handler.setFormatter(
        logging.Formatter("%(asctime)s %(levelname)s %(name)s: %(message)s", "%Y-%m-%d %H:%M:%S")
    )
    logger = logging.getLogger("streamnb")
    logger.handlers, logger.propagate = [handler], False
    logger.setLevel(level)


@contextmanager
def progress(what: str, shown: bool = True) -> Iterator[Callable[[float, float | None, str], None]]:
    """A bar on a terminal, and nothing elsewhere. Yields a function of (done, total, note)."""
    if not (shown and sys.stderr.isatty()):
        yield lambda done, total, note: None
        return
    from rich import progress as bars
    from rich.console import Console

    title, note_column = (
        bars.TextColumn(text, markup=False) for text in ("{task.description}", "{task.fields[note]}")
    )
    columns = bars.SpinnerColumn(), title, bars.BarColumn(), note_column, bars.TimeElapsedColumn()
    with bars.Progress(
        *columns, console=Console(stderr=True), transient=True, redirect_stdout=False
    ) as display:
        task = display.add_task(printable(what), total=None, note="")
        yield lambda done, total, note: display.update(task, completed=done, total=total, note=note)
