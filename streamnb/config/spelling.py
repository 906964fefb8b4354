"""The one spelling of a label or a category, whichever program wrote it."""

import re
from collections.abc import Container, Iterable, Mapping

_BOOLEANS = {"True": "true", "TRUE": "true", "False": "false", "FALSE": "false"}
# Not 1,000 or 1.000, which may be a thousand.
_WHOLE = re.compile(r"(?!-?[1-9]\d{0,2}[.,]000$)(-?\d+)[.,]0+")


def canonical(name: str) -> str:
    """A boolean or a whole number as JSON spells it: "True" and "TRUE" are "true", and "1.0" is "1"."""
    if ("." in name or "," in name) and (whole := _WHOLE.fullmatch(name)):
        return whole[1]
    return _BOOLEANS.get(name, name)


def spelling_in(known: Container[str], label: str) -> str:
    """The label as a model's classes or a table of settings spell it, or its canonical form if they lack it."""
    if label in known:
        return label
    name = canonical(label)
    if name in ("true", "false") or name[-1:].isdecimal():
        for other in name, name.title(), name.upper(), f"{name}.0", f"{name}.00", f"{name},0", f"{name},00":
            if other in known and canonical(other) == name:
                return other
    return name


def spelled_as(known: Container[str], labels: Iterable[str]) -> list[str]:
    """Another model's classes. One that is not among the known ones keeps its own spelling."""
    return [name if (name := spelling_in(known, label)) in known else label for label in labels]


def keyed_by_class(table: Mapping[str, float], classes: Iterable[str]) -> dict[str, float]:
    """A setting that has a number for each label, with its labels spelled as these classes are."""
    known = set(classes)
    return {spelling_in(known, label): number for label, number in table.items()}
