"""What one column is, from its name and a sample of its values."""

import re
from contextlib import suppress
from statistics import fmean
from typing import Any

from ...config.model import Field
from ..read import json_events, numbers
from .sample import is_sparse

ID = "looks like an id"
CONSTANT = "the same in every sampled row"

_ID_WORDS = {"id", "uuid", "guid", "pk", "idx", "rowid", "unnamed"}
_NUMBERING_WORDS = {"no", "nr", "number", "nummer", "ref", "reference", "#"}
_WEAK_ID_WORDS = _NUMBERING_WORDS | {"num", "key", "index", "row", "ticket", "order", "invoice", "account"}
_CODE_WORD = re.compile(
    r"(zip|post(al)?|pin|area|bar)?codes?|(zip|plz)\d?|postal|postleitzahl|postn(r|ummer)|cep|sku|mcc|isbn|ean|upc"
)
_PHONE_WORD = re.compile(r"\w*phone\d?|tel|t[eé]l[eé]fon\w*|mobile?|cell|fax|handy|msisdn")
_AMOUNT_WORD = re.compile(
    r"(amount|amt|price|cost|fee|total|sum|balance|salary|wage|pay|payment|paid|income|revenue|sale|spend|budget"
    r"|rent|loan|premium|limit|charge|fare|tax|quantity|qty|count|weight|mileage|distance|duration|population)s?"
    r"|\w*(betrag|preis|gehalt|summe)|montant|prix|salaire|importe|precio|monto|salario|valor"
)
_UNITS = {"in", "cents", "usd", "eur", "gbp", "chf", "jpy", "inr", "net", "gross", "kg", "km", "ms"}
# The last two digits that prices and salaries tend to have.
_ROUND_ENDINGS = {0, 50, 90, 95, 99}
_TIME_WORDS = {"time", "timestamp", "ts", "date", "at", "created", "updated", "modified"}
_DATE_WORDS = {"date", "datum", "fecha", "dob", "birthdate", "birthday"}
_TEXT_WORDS = {"text", "body", "message", "subject", "title", "description", "comment", "content", "review"}
_DATE = re.compile(
    r"(\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.](\d\d|\d{4})|(\w{3}, )?\d\d?[- ][A-Za-z]{3,9}[- ]\d{2,4}"
    r"|[A-Za-z]{3,9}\.? \d\d?, \d{4})([T ,]+\d\d?:\d\d.{0,20})?|\d\d?:\d\d:\d\d\S{0,10}"
)
_UNSPACED = re.compile("[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff]")
_DATE_DIGITS = re.compile(r"(19|20)\d\d(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])(\d{4}|\d{6})?")
# No amount is written with a leading zero, with a plus before so many digits, or with more than a float holds.
_NO_AMOUNT = re.compile(r"0[0-9]+|\+[0-9]{9,}|[0-9]{16,}")
_PHONE = re.compile(r"(?=(\D*\d){7})[+(]?\d[\d ()./-]{5,20}\d")


def _words(name: str) -> list[str]:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name.rpartition(".")[2] or name)
    return re.findall(r"[^\W_]+|#", spaced.casefold()) or [""]


def named_id(name: str) -> bool:
    words = _words(name)
    return words[-1] in _ID_WORDS or words[0] in _ID_WORDS


def is_row_id(name: str, values: list[Any], is_first: bool) -> bool:
    """Whether a column can be `model.id`. That is copied to each prediction, so no phone or email will do."""
    words = _words(name)
    is_contact = any(map(_PHONE_WORD.fullmatch, words)) or any("@" in str(value) for value in values)
    is_likely = named_id(name) or ((is_first or words[-1] in _WEAK_ID_WORDS) and not is_contact)
    return is_likely and len(set(values) - {None, ""}) == len(values)


def guess(name: str, values: list[Any], written: bool, rows: int) -> Field | str:
    """The column's field, or else the reason to leave it out.

    `written` says that the values are a table's cells, and `rows` is how many the whole file has.
    """
    present = [value for value in values if value is not None and value != ""]
    if not present:
        return "always empty"
    if written and all(cell[0] in "[{" for cell in present):
        with suppress(ValueError):
            if isinstance(shaped := _structured([json_events.decode(cell) for cell in present]), Field):
                return shaped
    types = set(map(type, present))
    if types & {list, dict}:
        return _structured(present)
    if len(set(present)) == 1:
        return CONSTANT
    if types != {str}:
        amounts = [value for value in present if type(value) in (int, float)]
        if _mostly_numbers(amounts, len(present), len(set(present) - set(amounts))):
            return _numeric(name, amounts, rows)
        return "mixes numbers with other values" if _has_fractions(amounts) else Field("category")
    number = _written_number(name, present, rows)
    if number and not written:
        # A number field refuses JSON strings, and as a category each amount would occur only once.
        seldom_repeat = len(set(present)) > min(20, 0.8 * len(present))
        is_amount = number == Field("number") and seldom_repeat and any("." in cell for cell in present)
        number = "numbers in quotes, which must be written without" if is_amount else None
    return number or _wordy(name, present)


def _structured(values: list[Any]) -> Field | str:
    if all(map(is_sparse, values)):
        return Field("counts")
    if set(map(type, values)) not in ({list}, {dict}):
        return "mixes lists or objects with other values"
    items = [item for value in values for item in (value.values() if isinstance(value, dict) else value)]
    amounts = [item for item in items if item is not None]
    if not amounts:
        return "always empty"
    if not set(map(type, amounts)) <= {int, float}:
        return "a list or map of something other than numbers"
    if isinstance(values[0], dict):
        return Field("counts") if min(amounts) >= 0 else "a map with negative numbers"
    if len(sizes := set(map(len, values))) > 1:
        return "lists of different lengths"
    counted = all(amount >= 0 and amount % 1 == 0 for amount in amounts)
    return Field("counts" if counted else "number", size=sizes.pop())


def _has_fractions(amounts: list[float]) -> bool:
    return any(amount % 1 for amount in amounts)


def _mostly_numbers(amounts: list[float], count: int, distinct_others: int) -> bool:
    """A few typing slips, or a word for "missing", do not make a column of numbers a category."""
    if not amounts or len(amounts) >= 0.98 * count:
        return bool(amounts)
    measured = len(amounts) > count / 2 and _has_fractions(amounts)
    return distinct_others <= 2 and (measured or len(set(amounts)) >= 10)


def _written_number(name: str, cells: list[str], rows: int) -> Field | str | None:
    cells = [cell for cell in cells if cell not in numbers.MISSING]
    distinct = dict.fromkeys(cells)
    if not all(len(cell) < 50 for cell in distinct):
        return None
    mark = numbers.decimal_mark(distinct)[0] or "."
    parsed = {cell: numbers.parse(cell, mark) for cell in distinct}
    amounts = [amount for cell in cells if (amount := parsed[cell]) is not None]
    words = sum(amount is None for amount in parsed.values())
    if not _mostly_numbers(amounts, len(cells), words):
        return None
    if any(map(_NO_AMOUNT.fullmatch, distinct)):
        return _code(name, cells)
    return CONSTANT if len(set(amounts)) == 1 else _numeric(name, amounts, rows)


def _numeric(name: str, amounts: list[float], rows: int) -> Field | str:
    if _has_fractions(amounts):
        return Field("number")
    words, distinct = _words(name), len(set(amounts))
    if named_id(name) or named_code(name):
        return _code(name, amounts)
    lowest, highest = min(amounts), max(amounts)
    # A spreadsheet counts days from 1900.
    could_be_days = lowest > 10_000 and highest < 80_000
    named_date = not _DATE_WORDS.isdisjoint(words) and "to" not in words
    is_time = (named_date and could_be_days) or ((named_date or words[-1] in _TIME_WORDS) and lowest > 1e7)
    if is_time or all(_DATE_DIGITS.fullmatch(f"{amount:.0f}") for amount in amounts):
        return "a date or time"
    is_counter = distinct >= 10 and highest - lowest < 1.05 * rows
    if distinct == len(amounts) and (is_counter or words[-1] in _WEAK_ID_WORDS):
        return ID
    digits = fixed_digits(name, amounts)
    is_numbering = words[-1] in _NUMBERING_WORDS and lowest >= 100
    is_phone = _PHONE_WORD.fullmatch(words[-1]) and lowest >= 1e6
    is_postcode = digits == 5 and distinct <= len(amounts) / 2
    if is_numbering or is_phone or is_postcode or digits >= 9:
        return _code(name, amounts)
    return Field("number")


def fixed_digits(name: str, amounts: list[float]) -> int:
    """The digits in each number if they look like codes: whole, equally long and seldom round. Else 0."""
    distinct = set(amounts)
    if _named_amount(name) or len(amounts) < 5 or min(distinct) < 0 or _has_fractions(amounts):
        return 0
    lengths = {len(f"{amount:.0f}") for amount in (min(distinct), max(distinct))}
    is_round = sum(amount % 100 in _ROUND_ENDINGS for amount in distinct) > len(distinct) / 2
    return 0 if is_round or len(lengths) > 1 else lengths.pop()


def _named_amount(name: str) -> bool:
    """Whether it names an amount: "order total" and "price (EUR)" do, but "cost centre" does not."""
    words = [word for word in _words(name) if word not in _UNITS and not word.isdecimal()]
    return bool(words and _AMOUNT_WORD.fullmatch(words[-1])) or words[:1] in (["amount"], ["total"])


def named_code(name: str) -> bool:
    return any(map(_CODE_WORD.fullmatch, _words(name)))


def _code(name: str, values: list[Any]) -> Field | str:
    """For values that name something, as postcodes do: a category, or an id if they seldom repeat."""
    share = len(set(values)) / len(values)
    if named_code(name) and not named_id(name):
        return ID if share > 0.95 and len(values) >= 1000 else Field("category")
    return ID if share > 0.9 else Field("category")


def _wordy(name: str, cells: list[str]) -> Field | str:
    count, distinct, words = len(cells), len(set(cells)), _words(name)
    if sum(1 for cell in cells if len(cell) < 60 and _DATE.fullmatch(cell)) >= 0.9 * count:
        return "a date or time"
    if named_id(name) and distinct > 0.9 * count:
        return ID
    head = cells[:1000]
    if sum(1 for cell in head if len(cell) < 30 and _PHONE.fullmatch(cell)) >= 0.9 * len(head):
        return _code(name, cells)
    # In words. Where a script has no spaces, two characters count as one.
    length = fmean(len(cell[:500].split()) + len(_UNSPACED.findall(cell[:500])) / 2 for cell in head)
    if length <= 2 and named_code(name) and words[-1] not in _TEXT_WORDS:
        return _code(name, cells)
    are_phrases = distinct > min(0.3 * count, 500) and length >= (1.5 if count >= 20 else 2.5)
    if words[-1] in _TEXT_WORDS or length >= 5 or are_phrases:
        return Field("text")
    has_digits = sum(1 for cell in head if re.search(r"[\d@]", cell)) > 0.5 * len(head)
    if has_digits and (count >= 5 or words[-1] in _WEAK_ID_WORDS):
        return _code(name, cells)
    return ID if distinct > 0.9 * count and count >= 50 else Field("category")
