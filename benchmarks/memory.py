"""The memory that the worst batches, a stored model and the ledger of late labels take."""

import random
import resource
import string
import tempfile
import uuid
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import redis
from msgspec.msgpack import encode

from streamnb import Classifier
from streamnb.config.section import build
from streamnb.config.service import Config
from streamnb.journal import export
from tests.deployment import Deployment
from tests.limits.capped import learn
from tests.servers import RedisServer
from workers.merger.worker import Merger
from workers.scorer.worker import Scorer
from workers.trainer.worker import Trainer

from . import data
from .report import markdown
from .servers import REDIS_CONF

BATCH_BYTES = 16 << 20
EVENTS = 100_000
# A field, and a maker of messages that are within every limit.
WORST = {
    "random punctuation, with `ngrams = 5`": (
        {"type": "text", "family": "multinomial", "ngrams": 5},
        lambda: {"label": "a", "x": "".join(random.choices(string.punctuation, k=100_000))},
    ),
    "the character that NFKC lengthens most (U+FDFA)": (
        "text",
        lambda: {"label": "a", "x": "\ufdfa" * 30_000},
    ),
    "one-byte list items in a field": ("counts", lambda: {"label": "a", "x": [1] * 100_000}),
    "four-byte events that are all refused": ("text", lambda: [{"y": 1}] * 100_000),
}


def peak_bytes(name: str) -> int:
    field, make = WORST[name]
    random.seed(0)
    messages = [encode(make()) for _ in range(BATCH_BYTES // len(encode(make())))]
    learn(build(Config, {"model": {"fields": {"x": field}}}), messages)
    return 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def stored_cells() -> Iterator[list[str]]:
    rows = [{"label": label, "text": text, "t": i} for i, (label, text) in enumerate(data.zipf(EVENTS))]
    for name, settings in ("whole counts", {}), ("with a half-life", {"half_life": "1h", "time": "t"}):
        model = Classifier(**settings).learn(rows).model
        yield [name, f"{len(export.dumps(model)) / model.state.cells:.0f}"]


def ledger(folder: Path) -> Iterator[list[str]]:
    ids = [str(uuid.uuid4()) for _ in range(EVENTS)]
    with (
        RedisServer(folder / "redis", REDIS_CONF) as server,
        redis.from_url(server.url) as client,
        Deployment(folder, "model", {"redis": {"url": server.url}, "feedback": {"window": "24h"}}) as here,
    ):
        here.send("labeled", [{"label": "billing", "text": "a first row"}])
        here.drain(Trainer, Merger)
        before = 0
        for name, topic, role, rest in (
            ("each event", "events", Scorer, {"text": "x" * 82}),
            ("its first label", "labeled", Trainer, {"label": "billing"}),
            ("a second label", "labeled", Trainer, {"label": "support"}),
        ):
            here.send(topic, [{"id": own, **rest} for own in ids])
            here.drain(role)
            used = sum(client.memory_usage(key, samples=0) for key in client.scan_iter("*:ledger*"))
            yield [name, f"{(used - before) / EVENTS:.0f}"]
            before = used


def main() -> None:
    with ProcessPoolExecutor(1, max_tasks_per_child=1) as fresh:
        peaks = [[name, f"{fresh.submit(peak_bytes, name).result() / 1e9:.1f} GB"] for name in WORST]
    print(markdown(["16 MB of", "Peak memory"], peaks), end="\n\n")
    print(markdown(["A stored model", "Bytes a cell"], stored_cells()), end="\n\n")
    with tempfile.TemporaryDirectory() as folder:
        print(markdown(["In the ledger", "Bytes"], ledger(Path(folder))))


if __name__ == "__main__":
    main()
