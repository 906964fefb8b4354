"""The one spelling of a label or a category, whichever program wrote it."""

import re

_BOOLEANS = {"True": "true", "TRUE": "true", "False": "false", "FALSE": "false"}
# Not 1,000 or 1.000, which may be a thousand.
_WHOLE = re.compile(r"(?!-?[1-9]\d{0,2}[.,]000$)(-?\d+)[.,]0+")


def canonical(name: str) -> str:
    """A boolean or a whole number as JSON spells it: "True" and "TRUE" are "true", and "1.0" is "1"."""
    if ("." in name or "," in name) and (whole := _WHOLE.fullmatch(name)):
        return whole[1]
    return _BOOLEANS.get(name, name)
