"""A made-up stream of support tickets, for the demo."""

from collections.abc import Sequence
from typing import Any

import numpy as np

_TOPICS = {
    "account": "password login locked reset email username profile verify signin code",
    "billing": "invoice charged refund card payment receipt twice subscription price tax",
    "bug": "crash error freezes blank broken button update slow screen timeout",
    "sales": "quote demo enterprise seats discount trial upgrade contract plan team",
    "shipping": "parcel delivery tracking courier address late arrived damaged warehouse customs",
}
_FILLER = "the my i to a is it and please help not can you with for this have since today again"
_SYLLABLES = [consonant + vowel for consonant in "bdfgklmnprstvz" for vowel in "aeiou"]
_WORDS_PER_TICKET = 12


class Tickets:
    """Most of a ticket's evidence is rare invented jargon, so a model goes on improving for a long time."""

    def __init__(self, jargon_per_class: int = 30_000, topical_share: float = 0.04) -> None:
        self._topical_share = topical_share
        self._random = np.random.default_rng(0)
        self.labels = list(_TOPICS)
        self._topical = np.array([words.split() for words in _TOPICS.values()], object)
        self._filler = np.array(_FILLER.split(), object)
        codes = self._random.permutation(len(_SYLLABLES) ** 3)[: len(_TOPICS) * jargon_per_class]
        syllables = np.array(_SYLLABLES, object)[np.array(np.unravel_index(codes, (len(_SYLLABLES),) * 3))]
        self._jargon = syllables.sum(axis=0).reshape(len(_TOPICS), -1)

    def drift(self) -> None:
        """Deal the jargon out anew, so that most of what a model knows of it is wrong. Plain words keep their class."""
        self._jargon = self._random.permutation(self._jargon.ravel()).reshape(self._jargon.shape)

    def draw(self, count: int, shares: Sequence[float] | None = None) -> list[dict[str, Any]]:
        random, shape = self._random, (count, _WORDS_PER_TICKET)
        classes = random.choice(len(self.labels), count, p=shares)
        # Some words are borrowed from another class, so no model can be perfect.
        sources = np.where(
            random.random(shape) < 0.8, classes[:, None], random.integers(len(self.labels), size=shape)
        )
        jargon = self._jargon[sources, (self._jargon.shape[1] * random.random(shape) ** 1.5).astype(int)]
        topical = self._topical[sources, random.integers(self._topical.shape[1], size=shape)]
        kind = random.random(shape)
        words = np.where(
            kind < 0.35,
            jargon,
            np.where(kind < 0.35 + self._topical_share, topical, random.choice(self._filler, shape)),
        )
        return [
            {"label": self.labels[c], "text": " ".join(text)}
            for c, text in zip(classes.tolist(), words.tolist(), strict=True)
        ]
