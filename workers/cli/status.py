"""`streamnb status`."""

import time
from typing import TYPE_CHECKING, Any

from .app import AsJson, Invocation, command
from .evaluate import report_rows
from .terminal import emit, printable, show

if TYPE_CHECKING:
    from rich.table import Table

_CLASSES_SHOWN = 12


@command()
def status(call: Invocation, as_json: AsJson = False) -> None:
    """Show the model's size and the workers' lag."""
    from streamnb.status import status

    with call.backend() as backend:
        facts = status(backend)
    if as_json:
        emit([facts])
    else:
        show(view(facts))


def view(facts: dict[str, Any]) -> "Table":
    from rich.table import Table

    table = Table.grid(padding=(0, 2))
    table.add_column(style="bold")
    age = f", made {time.time() - facts['updated_s']:,.0f} s ago" if facts["updated_s"] else ""
    table.add_row("version", f"{facts['version']:,}{age}")
    table.add_row("examples", f"{facts['examples']:,}")
    table.add_row("features", f"{facts['features']:,} in {facts['cells']:,} cells")
    if facts["pruned_features"]:
        dropped = (
            f"{facts['pruned_features']:,} rare features dropped to stay within {facts['max_cells']:,} cells"
        )
        table.add_row("budget", f"reached, so counts are no longer exact: {dropped}")
    table.add_row(
        "lag",
        f"{facts['lag']:,} labeled messages, {facts['unmerged_deltas']:,} deltas, {facts['event_lag']:,} events",
    )
    table.add_row("dead letters", f"{facts['dead_letters']:,}")
    if quality := facts["quality"]:
        for row in report_rows(
            quality, f"the last {quality['rows']:,} sampled rows, each scored before it was learned"
        ):
            table.add_row(*row)
        table.add_row("drift", "YES: accuracy has fallen significantly" if quality["drift"] else "no")
    classes = sorted(facts["classes"].items(), key=lambda item: -item[1])
    table.add_row("classes", f"{len(classes):,}")
    total = sum(weight for _, weight in classes)
    for label, weight in classes[:_CLASSES_SHOWN]:
        own = quality and quality["classes"].get(label)
        figures = f"  (precision {own['precision']:.2f}, recall {own['recall']:.2f})" if own else ""
        table.add_row("", f"{weight / total:6.1%}  {printable(label)}{figures}")
    if len(classes) > _CLASSES_SHOWN:
        table.add_row("", f"and {len(classes) - _CLASSES_SHOWN:,} more")
    return table
