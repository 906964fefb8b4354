"""Make the fixture of a stored format, once, when that format is new: `python -m tests.limits.make_fixture`.

The model has every family, tuned weights, a snapshot, a checkpoint, later updates and an unmerged delta.
The embedded file also has a labeled message that no trainer has read.
"""

import base64
import gzip
import json
import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path

import redis

from streamnb import export
from streamnb.answers import answer
from streamnb.config.service import ScorerConfig
from streamnb.database import FILE_NAME
from streamnb.features.encoder import Encoder
from streamnb.features.events import Events
from streamnb.store.header import FORMAT_VERSION
from tests.deployment import Deployment
from tests.servers import RedisServer
from tests.states import MIXED_FIELDS, mixed
from workers.merger import Merger
from workers.trainer import Trainer

NAME = "fixture"


def probabilities(model, events):
    ids, options = range(len(events)), ScorerConfig(top="all")
    answers = answer(model, 0, Encoder(model.settings), Events.of(events), ids, options)
    return [prediction.probabilities for prediction in answers.predictions]


def _learn(deployment, events):
    deployment.configure(merger={"max_log_bytes": 1000})
    deployment.send("labeled", [*events[:60], b"junk"], partition=0)
    deployment.drain(Trainer, Merger)
    deployment.configure(merger={"max_log_bytes": 1 << 30})
    for part in events[60:62], events[62:64]:
        deployment.send("labeled", part, partition=1)
        deployment.drain(Trainer, Merger)
    deployment.cli("model", "snapshot", "kept")
    deployment.send("labeled", events[64:69])
    deployment.drain(Trainer)
    deployment.send("labeled", [events[69:]])
    return deployment.model()


def _redis_keys(url):
    """Hashes and streams with their values in base 64, since DUMP's own format depends on the server."""

    def text(fields):
        return {name.decode(): base64.b64encode(value).decode() for name, value in fields.items()}

    keys = {"hashes": {}, "streams": {}}
    with redis.Redis.from_url(url, protocol=2) as client:
        for key in sorted(client.keys()):
            if client.type(key) == b"hash":
                keys["hashes"][key.decode()] = text(client.hgetall(key))
            else:
                keys["streams"][key.decode()] = {
                    at.decode(): text(fields) for at, fields in client.xrange(key)
                }
    return keys


def main():
    target = Path(__file__).with_name(f"format{FORMAT_VERSION}")
    target.mkdir()
    fields = MIXED_FIELDS | {"body": "text"}
    events = [event | {"body": f"{event['text']} Grüße 東京!"} for event in mixed(80, classes=3)]
    events, queries = events[:74], events[74:]
    tables, expected = {"model": {"fields": fields}, "kafka": {"partitions": 2}}, {}

    def save(name, data):
        (target / f"{name}.gz").write_bytes(gzip.compress(data, mtime=0))

    with tempfile.TemporaryDirectory() as folder, Deployment(Path(folder), NAME, tables) as deployment:
        model = _learn(deployment, events)
        save("export", export.dumps(model))
        expected["export"] = expected["embedded"] = probabilities(model, queries)
        with closing(sqlite3.connect(Path(deployment.config.home) / FILE_NAME)) as database:
            database.execute("VACUUM INTO ?", [f"{folder}/copy"])
        save(FILE_NAME, Path(folder, "copy").read_bytes())
    with (
        tempfile.TemporaryDirectory() as folder,
        RedisServer(folder) as server,
        Deployment(Path(folder), NAME, tables | {"redis": {"url": server.url}}) as deployment,
    ):
        expected["redis"] = probabilities(_learn(deployment, events), queries)
        save("redis.json", json.dumps(_redis_keys(server.url)).encode())
    facts = {"tables": tables, "events": events, "queries": queries, "probabilities": expected}
    save("expected.json", json.dumps(facts).encode())


if __name__ == "__main__":
    main()
