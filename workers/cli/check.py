"""`streamnb check`."""

import typer

from ..runtime.exit_status import FAILED, MISCONFIGURED
from .app import Invocation, command
from .terminal import printable


@command()
def check(call: Invocation) -> None:
    """Test the configuration, connections, topics and server settings. Changes nothing."""
    from streamnb.reports.checks import Checks

    status = 0
    with call.backend(migrates=False) as backend:
        for finding in Checks(backend).run():
            print(f"{finding.level:<8}{printable(finding.text)}", flush=True)
            if finding.level == "failure":
                status = max(status, MISCONFIGURED if finding.misconfigured else FAILED)
    raise typer.Exit(status)
