"""Texts and names to feature keys. The hashes are part of the stored format and must never change."""

import unicodedata
from collections.abc import Sequence

import numpy as np

from ..bayes.arrays import Bytes, Ints, Keys, Records, inline, kernel
from .normalising import normalised
from .ragged import lengths_of

_UNCLASSIFIED, _WANTED, _SPACE, _WORD, _SINGLE, _MARK, _IGNORED = range(7)

# The beginnings of Unicode's character names in the scripts that are written without spaces.
_UNSPACED = (
    "BALINESE", "BOPOMOFO", "CJK", "HIRAGANA", "IDEOGRAPHIC", "JAVANESE", "KATAKANA", "KHMER", "LAO",
    "MYANMAR", "NEW TAI LUE", "TAI ", "THAI", "TIBETAN", "YI ",
)  # fmt: skip

_BASIS = np.uint64(0xCBF29CE484222325)
_PRIME = np.uint64(0x100000001B3)
# Few enough for the buffers to be reused: touching newly allocated memory costs more than tokenising.
_TEXTS_AT_ONCE = 1024
_MOST_SPARE_KEYS = 1 << 22
_ONE = np.uint64(1)
_NO_SPANS: Ints = np.empty((0, 2), np.int64)


def _kind(character: str) -> int:
    category = unicodedata.category(character)
    name = unicodedata.name(character, "")
    if category[0] == "Z" or category == "Cc" or character == "\u200b":
        return _SPACE
    if category == "Cf" or "VARIATION SELECTOR" in name:
        return _IGNORED
    if category[0] == "M" or name.startswith("EMOJI MODIFIER"):
        return _MARK
    if (category[0] in "LN" or character == "_") and not (category[0] == "L" and name.startswith(_UNSPACED)):
        return _WORD
    return _SINGLE


# Classifying all of Unicode would take a second, so characters past ASCII are classified when first met.
_KINDS: Bytes = np.zeros(0x110000, np.uint8)
_KINDS[:128] = [_kind(chr(code)) for code in range(128)]
# Each byte of an ASCII word in lower case, and 0 for any other byte.
_LOWER: Bytes = np.array(
    [ord(chr(b).lower()) if b < 128 and _KINDS[b] == _WORD else 0 for b in range(256)], np.uint8
)


def _steps() -> Keys:
    """For each ASCII byte: all ones if it is in a word, 1 if in any token, and what starts a hash with it."""
    steps = np.zeros((128, 4), np.uint64)
    steps[_LOWER[:128] != 0, 0] = ~np.uint64(0)
    steps[:, 1] = _KINDS[:128] != _SPACE
    steps[:, 2] = np.maximum(_LOWER[:128], np.arange(128, dtype=np.uint64)) ^ _BASIS
    return steps.ravel()


_STEPS = _steps()


def _tokenised(data: bytes, rows: int, ngrams: int, distinct: bool, spanned: bool) -> tuple[Ints, Keys, Ints]:
    """The starts and keys of normalised texts, and if `spanned`, each key's first and last place in `data`."""
    text = np.frombuffer(data, np.uint8)
    starts = np.zeros(rows + 1, np.int64)
    # Room for a token at every byte. Memory that is never written costs nothing.
    keys = np.empty(len(text), np.uint64)
    spans = np.empty((len(text) * ngrams, 2), np.int64) if spanned else _NO_SPANS
    while _split(text, _KINDS, _LOWER, starts, keys, spans):
        for code in np.flatnonzero(_KINDS == _WANTED).tolist():
            _KINDS[code] = _kind(chr(code))
    if rows and (ngrams > 1 or distinct):
        words, keys = keys, np.empty(starts[-1] * ngrams, np.uint64)
        word_spans, spans = spans, np.empty_like(spans) if spanned else spans
        longest = int(starts[1]) if rows == 1 else int((starts[1:] - starts[:-1]).max())
        index = np.empty(8 * ngrams * longest + 16, np.uint32)
        _combine(starts, words, word_spans, ngrams, distinct, index, keys, spans)
    return starts, keys[: starts[-1]], spans[: starts[-1]]


def text_keys(texts: Sequence[str], ngrams: int, distinct: bool) -> tuple[Ints, Keys]:
    """The starts and keys of a column. A key's lowest bit is 0 for a word and 1 for a longer n-gram.

    Raises TypeError if one is not a string.
    """
    if len(texts) <= _TEXTS_AT_ONCE:
        return _tokenised(normalised(texts), len(texts), ngrams, distinct, False)[:2]
    starts, keys = np.zeros(len(texts) + 1, np.int64), np.empty(0, np.uint64)
    for first in range(0, len(texts), _TEXTS_AT_ONCE):
        part, used = texts[first : first + _TEXTS_AT_ONCE], starts[first]
        own, found, _ = _tokenised(normalised(part), len(part), ngrams, distinct, False)
        if (needed := used + len(found)) > len(keys):
            expected = needed * len(texts) // (first + len(part)) * 5 // 4
            earlier, keys = keys, np.empty(min(expected, 2 * needed + _MOST_SPARE_KEYS), np.uint64)
            keys[:used] = earlier[:used]
        starts[first : first + len(own)], keys[used:needed] = own + used, found
    return starts, keys[: starts[-1]]


def names_by_key(texts: Sequence[str], ngrams: int, wanted: Keys) -> dict[int, str]:
    """The wording of each key of these texts, or if any are `wanted`, only of those."""
    data = normalised(texts).lower()
    _, keys, spans = _tokenised(data, len(texts), ngrams, True, True)
    places = dict(zip(keys.tolist(), range(len(keys)), strict=True))
    found = list(places.keys() & wanted.tolist() if len(wanted) else places)
    spans = spans[np.fromiter(map(places.__getitem__, found), np.int64, len(found))]
    wording = [
        " ".join(data[start:stop].decode().split()) for start, stop in zip(*spans.T.tolist(), strict=True)
    ]
    return dict(zip(found, wording, strict=True))


def name_keys(names: Sequence[str]) -> Keys:
    """One key for each name, exactly as it is written."""
    written: Sequence[str | bytes] = names
    if not (joined := "".join(names)).isascii():
        written = [name.encode(errors="replace") for name in names]
    lengths, keys = lengths_of(written), np.empty(len(names), np.uint64)
    _hash_names(np.frombuffer(joined.encode(errors="replace"), np.uint8), lengths, keys)
    return keys


def index_keys(indices: Ints) -> Keys:
    """The keys of list positions, which are those of their names: 7 is the feature "7"."""
    keys = np.empty(len(indices), np.uint64)
    _hash_indices(indices, keys)
    return keys


@kernel
def _finish(state: np.uint64) -> np.uint64:
    state = (state ^ (state >> np.uint64(32))) * np.uint64(0xD6E8FEB86659FD93)
    return state ^ (state >> np.uint64(32))


@inline
def _character(text: Bytes, kinds: Bytes, at: np.uint64) -> tuple[int, np.uint64]:
    """The kind and the byte length of the character at a position of valid UTF-8."""
    code = np.int64(text[at])
    length = 1 if code < 0x80 else 2 if code < 0xE0 else 3 if code < 0xF0 else 4
    if length > 1:
        code &= 0x7F >> length
        for k in range(1, length):
            code = (code << 6) | (text[at + np.uint64(k)] & 0x3F)
        if kinds[code] == _UNCLASSIFIED:
            kinds[code] = _WANTED
    return kinds[code], np.uint64(length)


@inline
def _split_ascii(text: Bytes, at: np.uint64, keys: Keys, count: np.uint64) -> tuple[np.uint64, np.uint64]:
    """As `_split_any`, but gives up at the first byte past ASCII.

    Where a token ends cannot be predicted, so this has no branch on it and runs three times as fast.
    """
    state = in_word = np.uint64(0)
    while 0 < text[at] < 0x80:
        step = np.uint64(text[at]) << np.uint64(2)
        is_word, is_token, opening = _STEPS[step], _STEPS[step + _ONE], _STEPS[step + _ONE + _ONE]
        goes_on = in_word & is_word
        state = ((state & goes_on) ^ (opening ^ (_BASIS & goes_on))) * _PRIME
        # Inside a word `goes_on` is all ones, which is -1, so the count stays and the key is overwritten.
        count += is_token + goes_on
        keys[count - is_token] = state
        in_word, at = is_word, at + _ONE
    return at, count


@inline
def _split_any(
    text: Bytes, kinds: Bytes, lower: Bytes, at: np.uint64, keys: Keys, count: np.uint64, spans: Ints
) -> tuple[np.uint64, np.uint64, bool]:
    """Hash one text's tokens. Returns its end, the number of keys so far, and whether a character is new."""
    unclassified = False
    while text[at]:
        first, state, opening = at, _BASIS, _WORD
        if not lower[text[at]]:
            opening, length = _character(text, kinds, at)
            unclassified |= opening == _WANTED
            at += length
            if opening == _SPACE or opening == _IGNORED:  # noqa: SIM109
                continue
            for k in range(first, at):
                state = (state ^ np.uint64(text[k])) * _PRIME
        while True:
            if opening == _WORD:
                while lower[text[at]]:
                    state = (state ^ np.uint64(lower[text[at]])) * _PRIME
                    at += _ONE
            if text[at] < 0x80:
                break
            kind, length = _character(text, kinds, at)
            if kind == _MARK or (kind == _WORD and opening == _WORD):
                for k in range(at, at + length):
                    state = (state ^ np.uint64(text[k])) * _PRIME
            elif kind != _IGNORED:
                break
            at += length
        keys[count] = state
        if len(spans):
            spans[count, 0], spans[count, 1] = first, at
        count += _ONE
    return at, count, unclassified


@kernel
def _split(text: Bytes, kinds: Bytes, lower: Bytes, starts: Ints, keys: Keys, spans: Ints) -> bool:
    """Hash every token. Returns whether it met characters that have yet to be classified."""
    at = count = np.uint64(0)
    unclassified = False
    for row in range(1, len(starts)):
        end, counted = _split_ascii(text, at, keys, count)
        if text[end] or len(spans):
            end, counted, new = _split_any(text, kinds, lower, at, keys, count, spans)
            unclassified |= new
        at, count = end + _ONE, counted
        starts[row] = count
    for i in range(count):
        keys[i] = _finish(keys[i]) & ~_ONE
    return unclassified


@kernel
def _combine(
    starts: Ints,
    words: Keys,
    word_spans: Ints,
    ngrams: int,
    distinct: bool,
    index: Records,
    keys: Keys,
    spans: Ints,
) -> None:
    """Turn each row's words into its n-grams, once each if `distinct`, and move `starts` to match."""
    count = first = np.uint64(0)
    for row in range(1, len(starts)):
        stop, opening = np.uint64(starts[row]), count
        room = np.uint64(16)
        while distinct and room < np.uint64(4 * ngrams) * (stop - first):
            room += room
        for k in range(room):
            index[k] = 0
        for i in range(first, stop):
            key = words[i]
            for last in range(i, min(i + np.uint64(ngrams), stop)):
                if last > i:
                    key = _finish(key * np.uint64(0x9E3779B97F4A7C15) + words[last]) | _ONE
                if distinct:
                    at = (key >> np.uint64(20)) & (room - _ONE)
                    while index[at] and keys[opening + np.uint64(index[at]) - _ONE] != key:
                        at = (at + _ONE) & (room - _ONE)
                    if index[at]:
                        continue
                    index[at] = count - opening + _ONE
                keys[count] = key
                if len(spans):
                    spans[count, 0], spans[count, 1] = word_spans[i, 0], word_spans[last, 1]
                count += _ONE
        starts[row], first = count, stop


@kernel
def _hash_names(text: Bytes, lengths: Ints, keys: Keys) -> None:
    at = np.uint64(0)
    for name in range(len(keys)):
        state = _BASIS
        for _ in range(lengths[name]):
            state, at = (state ^ np.uint64(text[at])) * _PRIME, at + _ONE
        keys[name] = _finish(state)


@kernel
def _hash_indices(indices: Ints, keys: Keys) -> None:
    for i in range(len(keys)):
        rest, reverse, digits = np.uint64(indices[i]), np.uint64(0), 0
        while rest or not digits:
            reverse = (reverse << np.uint64(4)) | (rest % np.uint64(10))
            rest, digits = rest // np.uint64(10), digits + 1
        state = _BASIS
        for _ in range(digits):
            state = (state ^ (np.uint64(48) + (reverse & np.uint64(15)))) * _PRIME
            reverse >>= np.uint64(4)
        keys[i] = _finish(state)
