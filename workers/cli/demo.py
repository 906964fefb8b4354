"""`streamnb demo`."""

from typing import Annotated

import typer

from .app import Invocation, command


@command()
def demo(
    call: Invocation,
    seconds: Annotated[float, typer.Option(min=1, metavar="S", help="How long the stream runs.")] = 15,
) -> None:
    """Run the whole pipeline on a synthetic stream, in a temporary folder."""
    from ..demo import show

    show(seconds)
