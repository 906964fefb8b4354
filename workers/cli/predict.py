"""`streamnb predict`."""

import io
import sys
from collections import Counter
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from streamnb.errors import ConfigError

from .app import FILE_FLAGS, Files, Invocation, command
from .inputs import Inputs
from .terminal import emit, say, warn

if TYPE_CHECKING:
    from streamnb.journal.backend import Backend
    from streamnb.journal.replica import Replica


@command(FILE_FLAGS)
def predict(
    call: Invocation,
    files: Files,
    top: Annotated[
        str | None, typer.Option(metavar="N|all", help="Add the likeliest classes' probabilities.")
    ] = None,
    explain: Annotated[bool, typer.Option("--explain", help="Add what counted for the winner.")] = False,
    output: Annotated[
        Literal["jsonl", "csv"], typer.Option(help="JSON Lines, or the input's columns and the prediction's.")
    ] = "jsonl",
) -> None:
    """Score rows with the current model, in input order."""
    from streamnb.features.encoder import Encoder
    from streamnb.files import labels
    from streamnb.files.output import PredictionTable
    from streamnb.messages.events import Events
    from streamnb.messages.quoting import listed, quoted
    from streamnb.reports.predictions import answer

    if top not in (None, "all") and not str(top).isdecimal():
        raise ConfigError(
            f'--top (scorer.top) cannot be {quoted(str(top))}. Give a number of classes, or "all".'
        )
    call.flags["scorer.top"] = int(top) if top and top.isdecimal() else top
    call.flags["scorer.explain"] = explain or None
    config = call.fit_config()
    inputs = Inputs(config, files, labeled=False, keep_columns=output == "csv")
    encoder, rows_by_label = Encoder(config.settings), Counter[str]()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace", newline="")
    with call.backend() as backend, current(backend).reading() as version:
        classes = version.model.classes
        table = PredictionTable(sys.stdout, config.scorer, classes)
        for path in files:
            for chunk in inputs.chunks(path, show_progress=not sys.stdout.isatty()):
                events = Events.of(chunk.events)
                own_ids = events.values(config.model.id)
                ids = [line if own is None else own for own, line in zip(own_ids, chunk.lines, strict=True)]
                answers = answer(version.model, version.number, encoder, events, ids, config.scorer)
                chunk.refuse(answers.refused)
                labels.count(events, config.settings, rows_by_label)
                if output == "csv":
                    table.write(chunk, answers.predictions)
                    sys.stdout.flush()
                else:
                    emit(answers.predictions)
    warn(labels.unknown(rows_by_label, classes))
    if dropped := table.writer.dropped:
        warn([f"the output lacks the columns {listed(dropped)}, which the first rows did not have."])
    inputs.finish()


def current(backend: "Backend") -> "Replica":
    """The published model. The embedded backend may have no merger running, so its work is done here."""
    from streamnb.journal.replica import Replica

    from ..merger.worker import Merger
    from ..runtime.host import drain

    config = backend.fit_config()
    replica = Replica(backend.journal, config.model.fold_settings())
    replica.catch_up()

    def changed_setting() -> str | None:
        model = replica.live and replica.live.model
        return config.settings.reads_differently(model.settings) if model else None

    if backend.is_embedded and (live := replica.live):
        is_merged = live.header.merged == live.header.deltas_head
        if not (is_merged and backend.journal.summary().tuned) or changed_setting():
            drain(backend, Merger)
            replica.catch_up()
    if changed := changed_setting():
        say(f"warning: the model is computed with another {changed} than is set here. Restart the merger.")
    return replica
