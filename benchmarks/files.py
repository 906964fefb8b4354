"""`learn` and `predict` on a CSV file against pandas + CountVectorizer + MultinomialNB, as whole processes.

python -m benchmarks.files [--data FOLDER --set NAME] [--rows N] [--rounds N] [--memory]

Both use the same tokens, smoothing and prior, and the share of rows on which they agree shows it.
"""

import argparse
import csv
import json
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from statistics import median
from typing import NamedTuple

from .process import ENVIRONMENT, STREAMNB, run

PEER = [sys.executable, "-P", str(Path(__file__).parent / "peers" / "pandas_files.py")]
CONFIG = """[model]
prior = "empirical"
fields.text = {{ type = "text", family = "multinomial", ngrams = {ngrams} }}
"""


class Cost(NamedTuple):
    wall_s: float
    cpu_s: float
    peak_mb: float


def measure(command: list[object], folder: Path, output: str = "output") -> Cost:
    done = run(command, ENVIRONMENT, folder / output)
    return Cost(done.wall_seconds, done.cpu_seconds, done.peak_mb)


def write_files(folder: Path, source: Path | None, name: str, rows: int) -> None:
    from . import data

    examples = data.repeated(data.file_of(source, name), rows) if source else data.zipf(rows)
    tenth = examples[: rows // 10]
    # The same rows ten times over make a model of the same size, so any growth is the command's own.
    for file, part in {"all": examples, "few": examples[:2000], "once": tenth, "tenfold": 10 * tenth}.items():
        with open(folder / f"{file}.csv", "w", encoding="utf-8", newline="") as out:
            csv.writer(out, lineterminator="\n").writerows([("label", "text"), *part])


def agreement(folder: Path) -> float:
    with open(folder / "ours.jsonl", "rb") as ours, open(folder / "theirs.jsonl", "rb") as theirs:
        same = [json.loads(a)["label"] == json.loads(b)["label"] for a, b in zip(ours, theirs, strict=True)]
    return sum(same) / len(same)


def speed(folder: Path, rounds: int, ngrams: int) -> None:
    costs: dict[str, list[tuple[Cost, Cost]]] = {"learn": [], "predict": []}
    for turn in range(rounds):
        home = ["--home", f"round-{turn}"]
        for task, pairs in costs.items():
            ours = measure([STREAMNB, task, "all.csv", *home], folder, "ours.jsonl")
            theirs = measure([*PEER, task, "all.csv", "peer.model", str(ngrams)], folder, "theirs.jsonl")
            pairs.append((ours, theirs))
    print(
        "| task | measure | streamnb | pandas + scikit-learn | ratio (least to most) |\n|---|---|---|---|---|"
    )
    for task, pairs in costs.items():
        for at, name in enumerate(["wall, s", "CPU, s", "peak memory, MB"]):
            own, other = (median(pair[side][at] for pair in pairs) for side in (0, 1))
            ratios = [theirs[at] / ours[at] for ours, theirs in pairs]
            spread = f"{median(ratios):.1f} ({min(ratios):.1f} to {max(ratios):.1f})"
            print(f"| {task} | {name} | {own:.1f} | {other:.1f} | {spread} |")
    print(f"\nThe two predict the same label for {agreement(folder):.2%} of the rows.")


def memory(folder: Path, rows: int) -> None:
    print(f"| command | peak MB, {rows // 10:,} rows | peak MB, {rows // 10 * 10:,} rows |\n|---|---|---|")
    for command in "init", "learn", "predict", "evaluate", "send":
        peaks = []
        for size in "once", "tenfold":
            options = {"init": ["--config", f"{size}.toml"], "send": ["--to", "events"]}.get(command, [])
            peaks.append(
                measure([STREAMNB, command, f"{size}.csv", "--home", size, *options], folder).peak_mb
            )
        print(f"| {command} | {peaks[0]:.0f} | {peaks[1]:.0f} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--data", type=Path, help="a folder of NAME.train.jsonl.gz; else texts are generated")
    parser.add_argument("--set", default="sms_spam", metavar="NAME")
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--ngrams", type=int, default=1)
    parser.add_argument("--memory", action="store_true", help="compare peak memory at a tenth of the rows")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="streamnb-files-") as name:
        folder = Path(name)
        # A child's peak memory starts at its parent's, so this process never holds the rows.
        with ProcessPoolExecutor(1) as pool:
            pool.submit(write_files, folder, options.data, options.set, options.rows).result()
        (folder / "streamnb.toml").write_text(CONFIG.format(ngrams=options.ngrams))
        # Numba compiles once after installing.
        for command in ["learn"], ["predict"], ["evaluate"], ["init", "--config", "few.toml"]:
            measure([STREAMNB, *command, "few.csv", "--home", "warm"], folder)
        if options.memory:
            memory(folder, options.rows)
        else:
            speed(folder, options.rounds, options.ngrams)


if __name__ == "__main__":
    main()
