"""The `[metrics]` table: where a worker offers /metrics, /healthz and /readyz."""

from typing import Annotated

from msgspec import Meta

from .section import Section, seconds

FIRST_PORT = 9470


class MetricsConfig(Section, frozen=True):
    enabled: bool = True
    host: str = "127.0.0.1"
    port: Annotated[int, Meta(ge=0, le=65535)] | None = None
    """By default the first free one from FIRST_PORT up. With 0 the system chooses."""
    stuck_after: str | float = "3m"
    """A loop that has not come round for this long fails /healthz. A first batch may wait for the compiler."""

    def __post_init__(self) -> None:
        seconds(self.stuck_after)
        if not self.host:
            raise ValueError('host is empty. To listen on every interface, set it to "0.0.0.0"')
