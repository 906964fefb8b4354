"""The cost of each feature through the library, the command line and HTTP, and that of late labels.

Commands and HTTP run on the embedded backend. Late labels also run on a Kafka and a Redis of their own.
"""

import argparse
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import chdir, closing, contextmanager
from functools import partial
from http.client import HTTPConnection
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from streamnb import Classifier
from tests.deployment import WORDS, toml

from . import data, servers
from .http import running
from .process import ENVIRONMENT, STREAMNB, run
from .report import markdown
from .servers import redis_seconds

Rows = list[dict[str, Any]]
FEW = 300
COMMANDS = {
    "learn": "learn rows",
    "predict": "predict rows",
    "explain a tenth": "predict tenth --explain",
    "evaluate": "evaluate rows",
    "export": "model export exported",
    "import": "model import exported --yes",
}
TITLES = {
    "library": ["Library, CPU µs an event", "learn", "predict", "explain", "predict one", "learn one"],
    "commands": ["Commands, CPU seconds", *COMMANDS],
    "http": ["HTTP, wall µs an event", "/predict one", "/predict a list", "/learn one", "/learn a list"],
    "late": ["Late labels, CPU µs an event", "score", "score and remember", "learn a row", "join a label"],
}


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
    model, few = Classifier(**settings), rows[:FEW]
    return [
        cpu_us(lambda: model.learn(rows).model, len(rows)),
        cpu_us(lambda: model.predict(rows), len(rows)),
        cpu_us(lambda: model.explain(few), len(few)),
        cpu_us(lambda: [model.predict(row) for row in few], len(few)),
        cpu_us(lambda: [model.learn(row) for row in few], len(few)),
    ]


@contextmanager
def folder_for(
    tables: dict[str, Any], files: dict[str, Rows], environment: dict[str, str] = ENVIRONMENT
) -> Iterator[tuple[Path, Callable[[str], float]]]:
    """A folder with this configuration and these files, and a function from a command to its CPU seconds."""
    with tempfile.TemporaryDirectory(prefix="streamnb-features-") as name, chdir(name):
        Path("streamnb.toml").write_text("".join(f"{key} = {toml(one)}\n" for key, one in tables.items()))
        for file, rows in files.items():
            Path(file).write_bytes(msgspec.json.Encoder().encode_lines(rows))
        yield Path(name), lambda command: run([STREAMNB, *command.split()], environment).cpu_seconds


def commands(cpu_seconds: Callable[[str], float]) -> list[str]:
    return [f"{cpu_seconds(command):.1f}" for command in COMMANDS.values()]


def requests(folder: Path, rows: Rows) -> list[str]:
    """Wall time over one connection. A list has a 200th of the rows. Learning ends when the model has them."""
    size = max(len(rows) // 200, 1)
    ones, lists = rows[:FEW], [rows[first : first + size] for first in range(0, 40 * size, size)]
    with (
        running([STREAMNB, "serve"], folder) as port,
        closing(HTTPConnection("127.0.0.1", port)) as connection,
    ):

        def wall_us(path: str, messages: list[Any], count: int) -> str:
            bodies, started_s = list(map(msgspec.json.encode, messages)), time.perf_counter()
            for number, body in enumerate(bodies, 1):
                connection.request(
                    "POST", path + "?wait" * (path == "/learn" and number == len(bodies)), body
                )
                response = connection.getresponse()
                answer = response.read()
                if response.status != 200:
                    raise RuntimeError(f"{path}: {answer.decode()}")
            return f"{1e6 * (time.perf_counter() - started_s) / count:,.1f}"

        for path in "/learn", "/predict":
            wall_us(path, lists[:2], 1)
        return [
            wall_us(path, messages, count)
            for path in ("/predict", "/learn")
            for messages, count in ((ones, len(ones)), (lists, sum(map(len, lists))))
        ]


def late_labels(rows: Rows, addresses: dict[str, Any]) -> list[str]:
    """The workers' CPU, and that of any Redis, on the same events with and without a feedback window."""
    rows = [row | {"id": f"{number:032x}"} for number, row in enumerate(rows)]
    files = {
        "few": rows[:FEW],
        "rows": rows,
        "labels": [{key: row[key] for key in ("id", "label")} for row in rows],
    }
    costs = []
    for labeled, feedback in ("rows", {}), ("labels", {"window": "1h"}):
        tables = addresses | {"model": {"name": labeled, "fields": WORDS}, "feedback": feedback}
        with folder_for(tables, files) as (_, cpu_seconds):
            for command in "send few --to labeled", "trainer --drain", "merger --drain":
                cpu_seconds(command)
            for role, sent in ("scorer", "rows --to events"), ("trainer", f"{labeled} --to labeled"):
                cpu_seconds(f"send {sent}")
                redis_s = partial(redis_seconds, addresses["redis"]["url"]) if addresses else float
                spent_s = -redis_s() + cpu_seconds(f"{role} --drain") + redis_s()
                costs.append(f"{1e6 * spent_s / len(rows):.1f}")
            cpu_seconds("merger --drain")
            learned = msgspec.json.decode(run([STREAMNB, "status", "--json"], ENVIRONMENT).output)["examples"]
            if learned != len(files["few"]) + len(rows):
                raise RuntimeError(f"the model has {learned:,} examples")
    return costs[0::2] + costs[1::2]


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.features", description=__doc__)
    parser.add_argument("--events", type=int, default=100_000)
    parser.add_argument("--parts", nargs="+", choices=TITLES, default=TITLES)
    parser.add_argument("--cases", default="", metavar="TEXT", help="only those with this in their name")
    args = parser.parse_args()
    tables: dict[str, list[list[str]]] = {part: [] for part in TITLES if part in args.parts}
    few = next(cases(100))[2]
    small = {"rows": few, "tenth": few[::10]}
    # Whatever has yet to be compiled is not charged to the first case.
    with folder_for({}, small) as (_, cpu_seconds):
        commands(cpu_seconds)
    for name, settings, rows in cases(args.events) if tables.keys() - {"late"} else ():
        if args.cases not in name:
            continue
        if "library" in tables:
            tables["library"].append([name, *library(settings, rows)])
        with folder_for({"model": settings}, {"rows": rows, "tenth": rows[::10]}) as (folder, cpu_seconds):
            if "commands" in tables:
                tables["commands"].append([f"{name}, {len(rows):,} rows", *commands(cpu_seconds)])
            elif "http" in tables:
                cpu_seconds("learn rows")
            if "http" in tables:
                tables["http"].append([name, *requests(folder, rows)])
    if "commands" in tables and args.cases in "start":
        with tempfile.TemporaryDirectory() as cache:
            for start in "first", "warm":
                with folder_for({}, small, ENVIRONMENT | {"NUMBA_CACHE_DIR": cache}) as (_, cpu_seconds):
                    tables["commands"].append([f"auto, 100 rows, {start} start", *commands(cpu_seconds)])
    if "late" in tables:
        rows = next(cases(2 * args.events))[2]
        tables["late"].append([f"embedded, {len(rows):,} events", *late_labels(rows, {})])
        with servers.running() as own:
            addresses = {"kafka": {"servers": own.kafka}, "redis": {"url": own.redis}}
            tables["late"].append(["Kafka and Redis", *late_labels(rows, addresses)])
    print(*(markdown(TITLES[part], body) for part, body in tables.items()), sep="\n\n")


if __name__ == "__main__":
    main()
