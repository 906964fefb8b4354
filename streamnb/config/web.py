"""The `[web]` table."""

import re
from typing import Annotated

from msgspec import Meta
from msgspec.structs import force_setattr

from .section import Secret, Section, seconds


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
