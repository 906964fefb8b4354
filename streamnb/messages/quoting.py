"""How users' values, counts and other libraries' errors appear in a sentence."""

import reprlib
import shlex
from collections.abc import Iterable
from typing import Any

_LARGEST_SHOWN = 10**40


class _Brief(reprlib.Repr):
    def repr_int(self, x: int, level: int) -> str:
        """Python refuses to write out an integer of thousands of digits."""
        return "a huge integer" if abs(x) > _LARGEST_SHOWN else repr(x)


_BRIEF = _Brief()
_BRIEF.maxlevel, _BRIEF.maxstring = 2, 60


def quoted(value: Any) -> str:
    """Short, on one line and printable."""
    if type(value) is not str:
        is_short = type(value) in (int, float, bool) and abs(value) <= _LARGEST_SHOWN
        return repr(value) if is_short else _BRIEF.repr(value)
    short = value if len(value) <= 60 else value[:57] + "..."
    if not short.isprintable():
        short = "".join(char if char.isprintable() else ascii(char)[1:-1] for char in short)
    return f'"{short}"'


def described(error: Exception) -> str:
    return f"{type(error).__name__}: {error}"[:300]


def argument(text: str) -> str:
    """The text as a user would type it in a shell."""
    return shlex.quote(quoted(text)[1:-1])


def listed(names: Iterable[str], most: int = 12) -> str:
    shown = list(names)
    rest = f" and {len(shown) - most:,} more" if len(shown) > most else ""
    return ", ".join(map(quoted, shown[:most])) + rest


def counted(count: int, one: str, many: str = "") -> str:
    return f"{count:,} {one if count == 1 else many or one + 's'}"
