"""`streamnb replay`."""

from itertools import islice
from typing import Annotated

import typer

from .app import Invocation, command
from .terminal import say

_REFUSALS_SHOWN = 20


@command()
def replay(
    call: Invocation,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only say what would be sent.")] = False,
) -> None:
    """Send dead letters back to their topics, once the cause is fixed."""
    from streamnb.dead_letters.replay import Replay

    with call.backend() as backend:
        backend.fit_config()
        outcome = Replay(backend, dry_run).run()
    for place, reason in islice(outcome.refused.items(), _REFUSALS_SHOWN):
        say(f"{place}: {reason}. Send the event again from its source.")
    counts = {
        "needed no replay": outcome.settled,
        "came from other topics": outcome.foreign,
        "cannot be replayed": len(outcome.refused),
    }
    rest = "".join(f"; {count:,} {what}" for what, count in counts.items() if count)
    say(f"{'would replay' if dry_run else 'replayed'} {outcome.sent:,} dead letters{rest}")
    if outcome.refused:
        raise typer.Exit(1)
