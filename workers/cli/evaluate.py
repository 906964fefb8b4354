"""`streamnb evaluate`."""

from collections import Counter
from collections.abc import Iterator
from functools import partial
from typing import Annotated, Any

import msgspec
import typer

from streamnb.errors import ConfigError

from .app import FILE_FLAGS, AsJson, Invocation, command
from .inputs import Inputs
from .terminal import emit, grid, printable, say, show, warn

_CLASSES_SHOWN = 30


@command(FILE_FLAGS)
def evaluate(
    call: Invocation,
    train: Annotated[str, typer.Argument(metavar="TRAIN", help="Labeled rows, or - for standard input.")],
    test: Annotated[
        str | None, typer.Option(metavar="FILE", help="Test on these rows, not on a hold-out.")
    ] = None,
    ordered: Annotated[bool, typer.Option("--ordered", help="Predict each row, then learn it.")] = False,
    step: Annotated[int, typer.Option(min=1, metavar="N", help="With --ordered, rows at a time.")] = 1,
    as_json: AsJson = False,
) -> None:
    """Report how well the configuration does on a file. Touches no stored model."""
    from streamnb.files import labels
    from streamnb.messages.events import Events
    from streamnb.reports.evaluation import Evaluation

    if test and ordered:
        raise ConfigError("--ordered tests on the training file itself, so it cannot go with --test")
    inputs = Inputs(call.config, filter(None, [train, test]), labeled=True)
    evaluation = Evaluation(call.config.settings)
    say("streamnb: evaluating in memory, with no backend")
    if test:
        method, passes = f"the rows of {test}", [(train, evaluation.learn), (test, evaluation.test)]
    elif ordered:
        method = "each row before it was learned"
        passes = [(train, partial(evaluation.test_then_learn, step=step))]
    else:
        method, passes = "a stratified random fifth, held out", [(train, evaluation.split)]
    seen = [Counter[str]() for _ in passes]
    for (path, take), rows_by_label in zip(passes, seen, strict=True):
        for chunk in inputs.chunks(path):
            chunk.refuse(take(Events.of(chunk.events)))
            labels.count(Events.of(chunk.events), call.config.settings, rows_by_label)
    warn(labels.lookalikes(seen[0]) + labels.unknown(seen[-1], seen[0]))
    report = msgspec.to_builtins(evaluation.report())
    if as_json:
        emit([report])
    else:
        _show(report, f"{report['rows']:,} rows: {method}")
    inputs.finish()


def report_rows(report: dict[str, Any], basis: str) -> Iterator[tuple[str, str]]:
    yield "measured on", basis
    yield "accuracy", f"{report['accuracy']:.1%}  (always the commonest class: {report['baseline']:.1%})"
    yield "macro F1", f"{report['macro_f1']:.3f}"
    yield "log loss", f"{report['log_loss']:.3f}"
    yield "calibration error", f"{report['ece']:.3f}"
    for place, confusion in enumerate(report["confusions"][:5]):
        mistake = f"{confusion['label']} taken for {confusion['predicted']}: {confusion['rows']:,}"
        yield "" if place else "confusions", mistake


def _show(report: dict[str, Any], basis: str) -> None:
    from rich.table import Column, Table

    numbers = [Column(name, justify="right") for name in ("rows", "precision", "recall", "F1")]
    classes = Table("class", *numbers, box=None, pad_edge=False)
    weakest = sorted(report["classes"].items(), key=lambda item: item[1]["f1"])
    for label, own in weakest[:_CLASSES_SHOWN]:
        scores = [f"{own[key]:.3f}" for key in ("precision", "recall", "f1")]
        classes.add_row(printable(label), f"{own['rows']:,}", *scores)
    rest = [f"and {len(weakest) - _CLASSES_SHOWN:,} that do better"] * (len(weakest) > _CLASSES_SHOWN)
    show(grid(report_rows(report, basis)), "", classes, *rest)
