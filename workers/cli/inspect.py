"""`streamnb model inspect`."""

import math
from typing import Annotated

import msgspec
import typer

from .app import AsJson, Invocation, command, model_app
from .predict import current
from .terminal import emit, printable, show


@command(group=model_app)
def inspect(
    call: Invocation,
    top: Annotated[int, typer.Option(min=0, metavar="N", help="Features for each class.")] = 10,
    as_json: AsJson = False,
) -> None:
    """Show each class's prior and its most telling features."""
    from streamnb.reports import inspection

    with call.backend() as backend, current(backend).reading() as version:
        found = inspection.inspect(version.model, top)
    if as_json:
        emit([{"version": version.number, "pinned": version.pinned, **msgspec.structs.asdict(found)}])
        return
    from rich.table import Column, Table

    numbers = [Column(name, justify="right") for name in ("weight", "prior", "pi")]
    table = Table("class", *numbers, "most telling", box=None, pad_edge=False)
    named = len(backend.config.model.fields) > 1
    for view in found.classes:
        features = ", ".join(f"{f.field}: {f.feature}" if named else f.feature for f in view.features)
        figures = f"{view.weight:,.6g}", f"{math.exp(view.pi):.1%}", f"{view.pi:.3f}"
        table.add_row(printable(view.label), *figures, printable(features))
    weights = ", ".join(f"{name} {weight:.2f}" for name, weight in found.field_weights.items())
    notes = [f"field weights: {weights}"] * bool(weights) + [f"warning: {text}" for text in found.warnings]
    if version.pinned:
        show(f'pinned: snapshot "{version.pinned}", version {version.number}; learning goes on')
    show(table, *map(printable, notes))
