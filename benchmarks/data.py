"""Labeled texts: real sets repeated to length, and generated ones."""

import gzip
import itertools
import json
from pathlib import Path

import numpy as np

GENERATED = "zipf"

Example = tuple[str, str]  # label, text


def file_of(folder: Path, name: str) -> Path:
    return folder / f"{name}.train.jsonl.gz"


def repeated(file: Path, events: int) -> list[Example]:
    with gzip.open(file, "rt", encoding="utf-8") as lines:
        examples = [(str(row["label"]), row["text"]) for row in map(json.loads, lines)]
    return list(itertools.islice(itertools.cycle(examples), events))


def zipf(events: int, classes: int = 20, mean_words: int = 20) -> list[Example]:
    """Texts whose word ranks have no upper bound, so that new words never stop coming.

    A small set repeated would stay in the processor's caches. This one does not.
    """
    random = np.random.default_rng(0)
    examples = []
    for label in random.integers(classes, size=events).tolist():
        ranks = random.zipf(1.3, 1 + random.poisson(mean_words - 1))
        # A fifth of the words come from the class's own ranking, so there is something to learn.
        ranks[::5] += 50 * label
        examples.append((f"class{label}", " ".join(f"w{rank:03x}" for rank in ranks.tolist())))
    return examples
