"""`streamnb check`."""

import typer

from .app import Invocation, command
from .terminal import printable


@command()
def check(call: Invocation) -> None:
    """Test the configuration, connections, topics and server settings. Changes nothing."""
    from streamnb.reports.checks import Checks

    status = 0
    with call.backend() as backend:
        for finding in Checks(backend).run():
            print(f"{finding.level:<8}{printable(finding.text)}", flush=True)
            status = max(status, 2 if finding.misconfigured else int(finding.level == "failure"))
    raise typer.Exit(status)
