"""Numbers as people and spreadsheets write them."""

import math
import re
from collections.abc import Iterable
from typing import Literal

import msgspec

Mark = Literal[".", ","]

_WORDS = ("na", "n/a", "n.a.", "nan", "-nan", "null", "none", "nil", "missing", "<na>", "#n/a", "#na")
MISSING = frozenset(
    [spelling for word in _WORDS for spelling in (word, word.upper(), word.title())]
    + ["", "NaN", "\\N", "?", ".", "-", "--", "–", "—"]
)

_CURRENCY = r"(?:[$€£¥₹₽₩]|USD|EUR|GBP|CHF)"
_DRESSED = re.compile(
    rf"(?P<open>\()?(?P<sign>[-+−])?(?:{_CURRENCY}\s?)?(?P<inner_sign>[-−])?"
    r"(?P<digits>[.,]?[0-9](?:[0-9.,\s'’]*[0-9.,])?)(?P<exponent>[eE][-+]?[0-9]+)?"
    rf"(?P<last_sign>-)?\s?(?:(?P<percent>%)|{_CURRENCY})?(?(open)\))"
)
# Thousands in threes, or in twos before the last three as in India.
_FORMS = {
    mark: re.compile(
        rf"([0-9]*|[1-9][0-9]{{0,2}}(?:[{other}\s'’][0-9]{{2,3}})*[{other}\s'’][0-9]{{3}})(?:[{mark}]([0-9]*))?"
    )
    for mark, other in ((".", ","), (",", "."))
}
_NOT_DIGIT = re.compile(r"\D")
_NARROW = {wide: wide - 0xFEE0 for wide in range(0xFF01, 0xFF5F)}
_LONGEST = 400
_decode_plain = msgspec.json.Decoder(list[float | None]).decode


def parse(text: str, mark: Mark) -> float | None:
    """The finite number that a stripped cell spells with this decimal mark, or None."""
    dressed = _DRESSED.fullmatch(text.translate(_NARROW)) if len(text) <= _LONGEST else None
    if not dressed or not (form := _FORMS[mark].fullmatch(dressed["digits"])):
        return None
    signs = [sign for sign in dressed.group("open", "sign", "inner_sign", "last_sign") if sign]
    number = float(f"{_NOT_DIGIT.sub('', form[1])}.{form[2] or 0}{dressed['exponent'] or ''}")
    if len(signs) > 1 or not math.isfinite(number):
        return None
    number = number / 100 if dressed["percent"] else number
    return -number if signs and signs != ["+"] else number


def parse_plain(cells: list[str], mark: Mark) -> list[float | None] | None:
    """A whole column in one call, if every cell is a number or null as JSON spells them."""
    joined = (";" if mark == "," else ",").join(cells)
    if mark == ",":
        if "." in joined:
            return None
        joined = joined.replace(",", ".").replace(";", ",")
    try:
        values = _decode_plain(f"[{joined}]")
    except msgspec.DecodeError:
        return None
    return values if len(values) == len(cells) else None


def decimal_mark(cells: Iterable[str]) -> tuple[Mark | None, str | None]:
    """The mark of most cells that read only one way, and one cell that reads both ways, like 1,234."""
    points = commas = 0
    doubtful = None
    for cell in dict.fromkeys(cells):
        if "." in cell or "," in cell:
            by_point, by_comma = parse(cell.strip(), "."), parse(cell.strip(), ",")
            points += by_comma is None and by_point is not None
            commas += by_point is None and by_comma is not None
            if by_point is not None and by_comma is not None:
                doubtful = doubtful or cell.strip()
            if points + commas == 50:
                break
    return (None if points + commas == 0 else "." if points >= commas else ","), doubtful
