"""Users' names and numbers, as messages about their files give them."""

import shlex
from collections.abc import Iterable

from ..messages.quoting import quoted


def argument(text: str) -> str:
    """Users' text as a message suggests typing it in a shell."""
    return shlex.quote(quoted(text)[1:-1])


def listed(names: Iterable[str], most: int = 12) -> str:
    shown = list(names)
    rest = f" and {len(shown) - most:,} more" if len(shown) > most else ""
    return ", ".join(map(quoted, shown[:most])) + rest


def counted(count: int, one: str, many: str = "") -> str:
    return f"{count:,} {one if count == 1 else many or one + 's'}"
