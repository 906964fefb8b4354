"""CPU of the other features, through the library and the command line on the embedded backend."""

import argparse
import json
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from streamnb import Classifier
from tests.deployment import toml

from . import data
from .cpu import run
from .report import markdown
from .servers import ENVIRONMENT, STREAMNB

Rows = list[dict[str, Any]]
WORDS = {"text": {"type": "text", "family": "multinomial"}}


def cases(count: int) -> Iterator[tuple[str, dict[str, Any], Rows]]:
    random = np.random.default_rng(1)
    texts = [{"label": label, "text": text} for label, text in data.zipf(count)]
    yield "auto", {}, texts
    yield "multinomial", {"fields": WORDS}, texts
    yield "Bernoulli", {"fields": {"text": {"type": "text", "family": "bernoulli"}}}, texts
    yield "half-life", {"half_life": "1h", "time": "t"}, [row | {"t": i} for i, row in enumerate(texts)]
    characters = (0x4E00 + random.zipf(1.2, (count, 20)) % 6000).astype("<u4").view("<U20").ravel().tolist()
    yield (
        "Chinese, 20 characters",
        {},
        [row | {"text": text + "，"} for row, text in zip(texts, characters, strict=True)],
    )
    documents = data.zipf(count // 100, mean_words=2000)
    yield "2,000 words", {}, [{"label": label, "text": text} for label, text in documents]
    sparse = [np.unique(indices).tolist() for indices in random.zipf(1.2, (count, 40)) % 1_000_000]
    counts = [{"size": 1_000_000, "indices": indices, "values": [1] * len(indices)} for indices in sparse]
    rows = [{"label": row["label"], "x": x} for row, x in zip(texts, counts, strict=True)]
    yield "sparse counts", {"fields": {"x": "counts"}}, rows
    table = data.table(count)
    fields = {
        key: "category" if key[0] == "c" else {"type": "number", "family": "binned"}
        for key in list(table[0])[1:]
    }
    yield "14 fields, calibrated", {"fields": fields, "calibrate": True}, table


def cpu_us(work: Callable[[], object], count: int) -> str:
    started = time.process_time()
    work()
    return f"{1e6 * (time.process_time() - started) / count:,.1f}"


def library(settings: dict[str, Any], rows: Rows) -> list[str]:
    Classifier(**settings).learn(rows[:500]).explain(rows[:2])
    model, few = Classifier(**settings), rows[:300]
    return [
        cpu_us(lambda: model.learn(rows).model, len(rows)),
        cpu_us(lambda: model.predict(rows), len(rows)),
        cpu_us(lambda: model.explain(few), len(few)),
        cpu_us(lambda: [model.predict(row) for row in few], len(few)),
        cpu_us(lambda: [model.learn(row) for row in few], len(few)),
    ]


def commands(settings: dict[str, Any], rows: Rows, **variables: str) -> list[str]:
    with tempfile.TemporaryDirectory() as name:
        config, file, export = (Path(name, part) for part in ("streamnb.toml", "rows.jsonl", "model"))
        config.write_text(f'home = "store"\nmodel = {toml(settings)}\n')
        file.write_text("".join(json.dumps(row) + "\n" for row in rows))
        environment = ENVIRONMENT | {"STREAMNB_CONFIG": str(config)} | variables
        calls = (
            ["learn", file],
            ["predict", file],
            ["model", "export", export],
            ["model", "import", export, "--yes"],
        )
        return [f"{run([STREAMNB, *call], environment).cpu_seconds:.1f}" for call in calls]


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.features", description=__doc__)
    parser.add_argument("--events", type=int, default=200_000)
    parser.add_argument("--library-only", action="store_true")
    args = parser.parse_args()
    by_library, by_command = [], []
    for name, settings, rows in cases(args.events):
        by_library.append([name, *library(settings, rows)])
        if not args.library_only:
            by_command.append([f"{name}, {len(rows):,} rows", *commands(settings, rows)])
    print(
        markdown(["µs an event", "learn", "predict", "explain", "predict one", "learn one"], by_library),
        end="\n\n",
    )
    if not args.library_only:
        few = next(cases(100))[2]
        with tempfile.TemporaryDirectory() as cache:
            for start in "first", "warm":
                by_command.append([f"100 rows, {start} start", *commands({}, few, NUMBA_CACHE_DIR=cache)])
        print(markdown(["CPU seconds", "learn", "predict", "export", "import"], by_command))


if __name__ == "__main__":
    main()
