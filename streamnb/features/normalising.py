"""Texts to the bytes that are tokenised: NFKC-normalised, case-folded UTF-8."""

import re
import unicodedata
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from ..bayes.arrays import Bools, Bytes, Ints, Keys, kernel, starts_of

# Every character that is, or decomposes to, a combining mark is among these.
_MANY_MARKS = re.compile(r"(?:[^\w\0-\x7f]|[\uff9e\uff9f]){32}")
# The names of the letters that may compose with the character before them, as marks do.
_COMPOSING = re.compile("JUNGSEONG|JONGSEONG|VOWEL SIGN")

# What each character becomes, worked out when it is first met: its length in the low byte, then its bytes.
_UNKNOWN, _IN_CONTEXT, _LONGEST = 0, 0xFF, 7
_FORMS: Keys = np.zeros(0x110000, np.uint64)
_FEWEST_CHARACTERS = 1500


def normalised(texts: Sequence[str]) -> bytes:
    """With a zero byte after each text. ASCII texts keep their case. Raises TypeError if one is not a string."""
    parts = [*texts, ""]
    if 0 in (are_ascii := bytes(map(str.isascii, texts))):
        rows = (np.frombuffer(are_ascii, np.uint8) == 0).nonzero()[0].tolist()
        for row, form in zip(rows, _forms([parts[row] for row in rows]), strict=True):
            parts[row] = form
    data = "\0".join(parts).encode("latin-1")
    if np.count_nonzero(np.frombuffer(data, np.uint8)) + len(texts) != len(data):
        return normalised([text.replace("\0", " ") for text in texts])
    return data


def _form(text: str) -> str:
    """UTF-8 held one byte to a character, which joins with ASCII texts at the speed of a copy."""
    if len(text) > 256 and not unicodedata.is_normalized("NFKC", text):
        # Ordering a run of marks takes quadratic time. A word joiner ends the run, and is no part of a token.
        text = _MANY_MARKS.sub("\\g<0>\u2060", text)
    return unicodedata.normalize("NFKC", text).casefold().encode(errors="replace").decode("latin-1")


def _forms(texts: list[str]) -> list[str]:
    """Each text's `_form`, put together from its characters' own where none can affect its neighbour."""
    lengths = list(map(len, texts))
    if sum(lengths) < _FEWEST_CHARACTERS:
        return list(map(_form, texts))
    codes = np.frombuffer("".join(texts).encode("utf-32-le", "surrogatepass"), np.uint32)
    starts, left = starts_of(np.array(lengths)), np.zeros(len(texts), bool)
    written = np.empty(_LONGEST * len(codes) + len(texts) + _LONGEST, np.uint8)
    while (end := _replace(codes, starts, _FORMS, written, left)) < 0:
        for code in set(codes[_FORMS[codes] == _UNKNOWN].tolist()):
            _FORMS[code] = _character_form(chr(code))
    forms = str(written[: end - 1].data, "latin-1").split("\0")
    for row in left.nonzero()[0].tolist():
        forms[row] = _form(texts[row])
    return forms


def _character_form(character: str) -> int:
    first, form = unicodedata.normalize("NFKD", character)[0], _form(character).encode("latin-1")
    composes = unicodedata.category(first)[0] == "M" or _COMPOSING.search(unicodedata.name(first, ""))
    if composes or character == "\0" or len(form) > _LONGEST:
        return _IN_CONTEXT
    return int.from_bytes(form, "little") << 8 | len(form)


@kernel
def _replace(codes: NDArray[np.uint32], starts: Ints, forms: Keys, written: Bytes, left: Bools) -> int:
    """Write each text and a zero byte, but leave some to `_form`. Returns the end, or -1 at a new character."""
    end, byte = np.uint64(0), np.uint64(8)
    for row in range(len(left)):
        for i in range(np.uint64(starts[row]), np.uint64(starts[row + 1])):
            form = forms[codes[i]]
            length = form & np.uint64(0xFF)
            if length == _UNKNOWN:
                return -1
            if length == _IN_CONTEXT:
                left[row] = True
                break
            # Writing three bytes whatever the length saves a branch that could not be predicted.
            for k in range(np.uint64(3)):
                written[end + k] = form >> (byte + byte * k)
            for k in range(np.uint64(3), length):
                written[end + k] = form >> (byte + byte * k)
            end += length
        written[end] = 0
        end += np.uint64(1)
    return np.int64(end)  # type: ignore[return-value]
