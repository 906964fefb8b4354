"""The small tables that tune the workers: [feedback], [dead_letters], [snapshots], [metrics] and [web]."""

import re
from typing import Annotated

from msgspec import Meta
from msgspec.structs import force_setattr

from .section import Secret, Section, seconds


class FeedbackConfig(Section, frozen=True):
    window: str | float | None = None
    """How long scorers remember an event for its label. Unset, they remember none."""
    grace: str | float = "10s"
    """How long a label waits for an event that no scorer has remembered yet."""

    def __post_init__(self) -> None:
        seconds(self.grace)
        if self.window is not None:
            seconds(self.window)

    @property
    def window_s(self) -> float:
        return 0 if self.window is None else seconds(self.window)


class DeadLettersConfig(Section, frozen=True):
    payload: bool = True
    """With False, a dead letter holds nothing that the sender wrote."""
    max_share: Annotated[float, Meta(ge=0, le=1)] | None = None
    """A worker halts rather than refuse more than this share of its latest events."""
    window: Annotated[int, Meta(ge=1)] = 100
    """The fewest events over which that share is judged."""


class SnapshotsConfig(Section, frozen=True):
    every: str | float = "1h"
    keep: Annotated[int, Meta(ge=0)] = 24
    """How many automatic snapshots are kept. With 0 the merger takes none."""
    max_bytes: Annotated[int, Meta(ge=1)] = 256 << 20
    """Fewer are kept if together they are larger than this, but always the newest."""

    def __post_init__(self) -> None:
        seconds(self.every)


class MetricsConfig(Section, frozen=True):
    enabled: bool = True
    host: str = "127.0.0.1"
    port: Annotated[int, Meta(ge=0, le=65535)] | None = None
    """By default the first free one from 9470 up. With 0 the system chooses."""
    stuck_after: str | float = "3m"
    """A loop that has not come round for this long fails /healthz. A first batch may wait for the compiler."""

    def __post_init__(self) -> None:
        seconds(self.stuck_after)
        if not self.host:
            raise ValueError('host is empty. To listen on every interface, set it to "0.0.0.0"')


class WebConfig(Section, frozen=True):
    host: Annotated[str, Meta(min_length=1)] = "127.0.0.1"
    port: Annotated[int, Meta(ge=0, le=65535)] = 8000
    token: Secret = Secret("")
    """The bearer token that callers must send. An address other than loopback needs one."""
    allowed_hosts: tuple[str, ...] = ()
    """The names by which callers reach the service, such as a proxy's."""
    wait: str | float = "30s"
    """The longest that `/learn?wait=true` waits."""

    def __post_init__(self) -> None:
        seconds(self.wait)
        # A token that was read from a file often ends in a newline.
        force_setattr(self, "token", Secret(self.token.reveal().strip()))
        if not re.fullmatch(r"[!-~]*", self.token.reveal()):
            raise ValueError("the token travels in a header, so it can hold only ASCII without spaces")
        for name in self.allowed_hosts:
            if not re.fullmatch(r"[A-Za-z0-9._-]+", name):
                raise ValueError(
                    f'allowed_hosts has {name!r}. Give a name alone, such as "nb.example.org", with no port.'
                )
