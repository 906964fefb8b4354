"""The `[messages]` table: how to read messages that are neither msgpack nor JSON."""

import re
from urllib.parse import urlsplit

from .section import Secret, Section, suggest

PLAIN_HEADER = ("__streamnb.plain", b"1")
"""Marks a message as msgpack or JSON in streamnb's own shape, which no `decoder` is to see."""

_TOPICS = ("labeled", "events")


class MessagesConfig(Section, frozen=True):
    registry: Secret | None = None
    """A Schema Registry's URL, or several with commas. It may hold a user and password."""
    username: str | None = None
    password: Secret | None = None
    password_file: str | None = None
    ca_file: str | None = None
    cert_file: str | None = None
    key_file: str | None = None
    decoder: str | dict[str, str] | None = None
    """A "module:function" for both topics, or one each under "labeled" and "events"."""

    def __post_init__(self) -> None:
        for topic in self.decoder if isinstance(self.decoder, dict) else ():
            if topic not in _TOPICS:
                raise ValueError(f'decoder has no topic "{topic}". {suggest(topic, _TOPICS)}')
        for name in self.decoder.values() if isinstance(self.decoder, dict) else [self.decoder]:
            if name is not None and not re.fullmatch(r"\w+(\.\w+)*:\w+(\.\w+)*", name):
                raise ValueError(f'decoder is "{name}", but must look like "module:function"')
        if self.registry and not all(map(_is_web_address, self.registry.reveal().split(","))):
            raise ValueError("registry must look like https://host:8081")
        if bool(self.username) != bool(self.password or self.password_file):
            raise ValueError("username and password go together")

    @property
    def own_headers(self) -> list[tuple[str, bytes]]:
        """For every message that streamnb itself puts on the labeled or events topic."""
        return [PLAIN_HEADER] if self.decoder else []

    def decoder_for(self, labeled: bool) -> str | None:
        if isinstance(self.decoder, dict):
            return self.decoder.get("labeled" if labeled else "events")
        return self.decoder


def _is_web_address(url: str) -> bool:
    try:
        parts = urlsplit(url.strip())
        return url.strip().startswith(("http://", "https://")) and bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False
