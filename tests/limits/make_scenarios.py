"""Make the scenarios of format 1: `python -m tests.limits.make_scenarios`. It runs on commit ed89abc.

With the files of `make_fixture` they hold all that the format stores. Each scenario is one model, in three
files: its embedded file, its Redis keys with its Kafka topics and groups, and the facts that tests go by.
"""

import csv
import dataclasses
import functools
import gzip
import io
import json
import pickle
import socket
import sqlite3
import tempfile
from contextlib import closing, suppress
from pathlib import Path
from unittest.mock import patch

import msgpack
import numpy as np
import redis

from streamnb import Classifier, estimators, export, roster
from streamnb.database import FILE_NAME
from streamnb.files import ledger, once
from streamnb.store import checkpoints
from streamnb.store.protocol import Change, FullError
from tests.deployment import WORDS
from tests.files.test_late_sends import Interrupted
from tests.retraining.steps import catch_up, change, instant, model, poison, teach
from tests.servers import KafkaServer, RedisServer
from tests.states import MIXED_FIELDS, mixed, texts
from tests.waiting import wait_for
from workers import local, replay
from workers.cli import learn
from workers.merger import Merger
from workers.scorer import Scorer
from workers.trainer import Trainer

from . import format1_scenarios as stored

# About 190 years, so that nothing has expired when a test runs.
FOREVER = "10000w"


def table(rows):
    text = io.StringIO()
    csv.writer(text).writerows([rows[0].keys(), *(row.values() for row in rows)])
    return text.getvalue().encode()


def files(here):
    def land(late, part):
        producer, topic, values, _, headers, partition = late.args
        late.func(producer, topic, values[part], None, headers[part], partition)

    def learned(name, content, status=0, **options):
        (here.folder / name).write_bytes(content)
        assert here.learn(name, **options) == status

    def interrupted(name):
        (here.folder / name).write_bytes(table(rows[name]))
        return here.interrupt(name, arriving=1)

    names = "former", "finished", "refused", "grown", "twice", "resumed", "unfinished", "unread", "lines"
    rows = {
        name + (".jsonl" if name == "lines" else ".csv"): [
            event | {"team": f"team {at % 3}"} for at, event in enumerate(texts(40, seed))
        ]
        for seed, name in enumerate(names)
    }
    learned("former.csv", table(rows["former.csv"]))
    catch_up(here)
    here.configure(model={"fields": here.tables["model"]["fields"] | {"team": "category"}})
    change(here, "reset")
    learned("finished.csv", table(rows["finished.csv"]))
    broken = [row | {"label": ""} if at == 3 else row for at, row in enumerate(rows["refused.csv"])]
    learned("refused.csv", table(broken), status=1)
    for count in 25, 32:
        learned("grown.csv", table(rows["grown.csv"][:count]))
    for again in False, True:
        learned("twice.csv", table(rows["twice.csv"]), again=again)
    learned("lines.jsonl", "".join(json.dumps(row) + "\n" for row in rows["lines.jsonl"]).encode())
    resumed = interrupted("resumed.csv")
    here.learn("resumed.csv")
    land(resumed, slice(1))
    unfinished = interrupted("unfinished.csv")
    catch_up(here)

    # No trainer reads on from here. Only the store's fences shut out the first of these.
    land(resumed, slice(1, None))
    land(unfinished, slice(1))
    unread = interrupted("unread.csv")
    with patch.object(ledger, "finish"):
        here.learn("unread.csv")
    unread()
    ledger.Turn(here.backend.journal.store, stored.LEARN_TOKEN, None)
    return {
        "rows": rows,
        "files": {name: (here.folder / name).read_bytes() for name in rows},
        "later_files": {name: table(rows[name]) for name in ("refused.csv", "grown.csv")},
    }


def letters(here):
    def refused(*kinds):
        for kind in kinds:
            first, *others = events[kind]
            here.send("labeled", [first], keys=[kind.encode()], headers=[[("trace", b"t1")]])
            here.send("labeled", [others])
        catch_up(here)
        here.configure(labels={"allowed": [*here.tables["labels"]["allowed"], *kinds]})

    kinds = "accepted", "replayed", "doubled", "unread", "unsent"
    events = {kind: [one | {"label": kind} for one in texts(3, seed)] for seed, kind in enumerate(kinds)}
    store = here.backend.journal.store
    here.configure(labels={"allowed": ["accepted"]})
    teach(here, events["accepted"])
    refused("replayed")
    assert replay.Replay(here.backend).run().sent == 3
    refused("doubled")
    earlier = store.table(replay.SENT).keys()
    assert replay.Replay(here.backend).run().sent == 3
    # As after a crash between sending and noting it.
    store.apply(Change(put={(replay.SENT, mark): None for mark in store.table(replay.SENT).keys() - earlier}))
    assert replay.Replay(here.backend).run().sent == 3
    refused("unread", "unsent")
    due = replay.Replay._due

    def some(self, found):
        return [letter for letter in due(self, found) if b"unsent" not in letter.message.value]

    with patch.object(replay.Replay, "_due", some):
        assert replay.Replay(here.backend).run().sent == 3
    # These copies land late. No trainer has read them, and only the store tells that they must not count.
    copies = [one for one in here.messages("labeled") if b"replayed" in one.value and one.headers]
    for one in [one for one in copies if one.headers[-1][0] == replay.REPLAY]:
        here.send("labeled", [one.value], keys=[one.key], headers=[one.headers], partition=one.partition)
    return {"events": events}


def late_labels(here):
    here.configure(model={"fields": MIXED_FIELDS}, feedback={"window": FOREVER, "grace": FOREVER})
    seeds = teach(here, mixed(20, 1))
    events = [event | {"id": f"e{at}", "label": None} for at, event in enumerate(mixed(9, 2))]
    here.send("events", events[:7])
    here.drain(Scorer)
    teach(here, [{"id": f"e{at}", "label": "first"} for at in range(4)])
    model(here, "snapshot", "joined")
    change(here, "restore", "joined")
    teach(here, [{"id": "e1", "label": "second"}, {"id": "e2", "label": None}])
    here.send("labeled", [{"id": "e7", "label": "waited"}], partition=0)
    here.send("labeled", [[{"id": "e4", "label": "first"}, {"id": "e8", "label": "waited"}]], partition=1)
    trainer = here.worker(Trainer)
    wait_for(lambda: trainer.step() or not here.status()["lag"], 60)
    trainer.close()
    here.drain(Merger)
    model(here, "snapshot", "waiting")
    here.send("labeled", [{"id": "e5", "label": "unread"}])
    here.send("events", [events[7]])
    return {"seeds": seeds, "events": events}


@functools.cache
def _export(events):
    """Two exports of the same events differ, and both forms must have merged the same file."""
    return export.dumps(Classifier(WORDS).learn(json.loads(events)).model)


def history(here):
    names = "good", "after", "imported", "latest", "first poison", "second poison"
    events = {name: texts(12, seed) for seed, name in enumerate(names)}
    events |= {name: poison(events[name]) for name in names[-2:]}
    teach(here, events["good"])
    model(here, "snapshot", "good")
    teach(here, events["first poison"])
    change(here, "restore", "good", "--skip-until", instant())
    teach(here, events["after"][:6])
    since_s = instant()
    teach(here, events["second poison"])
    until_s = instant()
    teach(here, events["after"][6:])
    change(here, "restore", "good", "--skip-since", since_s, "--skip-until", until_s)
    exported = _export(json.dumps(events["imported"]))
    (here.folder / "other.model").write_bytes(exported)
    change(here, "import", "other.model", "--merge")
    model(here, "snapshot", "merged")
    model(here, "pin", "good")
    teach(here, events["latest"])
    return {"events": events, "files": {"other.model": exported}}


def half_life(here):
    here.configure(
        model={"fields": MIXED_FIELDS, "half_life": "1m", "time": "t", "weight": "w"},
        feedback={"window": FOREVER},
    )
    events = [event | {"t": 1000 + 7 * at, "w": 1 + at % 3} for at, event in enumerate(mixed(50, 3))]
    teach(here, events[:20])
    model(here, "snapshot", "early")
    here.send("events", [events[20] | {"id": "late", "label": None}])
    here.drain(Scorer)
    teach(here, [{"id": "late", "label": events[20]["label"]}, *events[21:30]])
    here.send("labeled", events[30:35])
    here.drain(Trainer)
    here.send("labeled", events[35:40])
    return {"events": events}


def leftovers(here):
    def send(events):
        here.send("labeled", [json.dumps(event).encode() for event in events])

    def small_topic(self, topic, values, *rest, **options):
        if topic.endswith("dead-letters") and len(values[0]) > 50:
            return [0]
        return whole(self, topic, values, *rest, **options)

    events = {name: texts(12, seed) for seed, name in enumerate(["old", "left", "new", "plain"])}
    here.configure(messages={"decoder": "json:loads"})
    old = here.config.topics.labeled
    send(events["old"])
    catch_up(here)
    send(events["left"])
    here.configure(topics={"labeled": f"{old}-new"})
    send(events["new"])
    here.worker(Trainer, drain=True, accept_gap=True).run()
    here.send("labeled", [b"x" * 100])
    whole = type(here.backend.producer).send
    with patch.object(type(here.backend.producer), "send", small_topic):
        here.drain(Trainer)
    here.configure(dead_letters={"payload": False})
    teach(here, [b"withheld"])
    here.configure(dead_letters={"payload": True})
    here.send("events", [b"no event"])
    here.drain(Scorer)
    here.learn(here.table("plain.csv", events["plain"]))

    journal = here.backend.journal
    with suppress(FullError):
        journal.require_room(journal.header(), 1)
    # What killed processes leave: an unfinished checkpoint, an unfinished snapshot and a heartbeat.
    checkpoints.Draft(journal, journal.header()).add(b"unfinished")
    here.enter_context(checkpoints.staged(journal, [b"unfinished"]))
    beat = roster.Heartbeat("dead", "trainer", "example", 1, "0.1.0", "active", 0, 12, 0, 1.0, 1e9, 1e9)
    roster.sign_in(journal.store, beat, sweep=False)
    return {"events": events, "former_topics": [old]}


def pickles():
    events = [event | {"body": event["text"]} for event in mixed(86, 4, classes=3)]
    settings = {"fields": MIXED_FIELDS | {"body": "text"}}
    classifier = Classifier(**settings).learn(events[:60])
    facts = {"settings": settings, "events": events[:60], "more": events[60:80], "queries": events[80:]}
    facts |= {"pickle": pickle.dumps(classifier, 4), "before": classifier.probabilities(events[80:])}
    facts["labels"] = classifier.predict(events[80:])
    facts["after"] = pickle.loads(facts["pickle"]).learn(events[60:80]).probabilities(events[80:])

    random = np.random.default_rng(0)
    # The last class, which sorts first, comes only after the pickle.
    y = np.array(["spam", "ham", "eggs"] * 10 + ["bacon", "ham"] * 5)
    X = random.integers(4, size=(46, 5))
    X[:40, 0] = np.unique(y, return_inverse=True)[1]
    parameters = {
        "BernoulliNB": {"alpha": 0.5, "binarize": 1.0},
        "CategoricalNB": {"alpha": 0.5, "min_categories": 5},
        "ComplementNB": {"alpha": 0.5, "norm": True},
        "GaussianNB": {"var_smoothing": 1e-6},
        "MultinomialNB": {"alpha": 0.5, "fit_prior": False},
    }
    assert list(parameters) == estimators.__all__
    fitted = {}
    for name, own in parameters.items():
        one = getattr(estimators, name)(**own).partial_fit(X[:2], y[:2]).partial_fit(X[2:30], y[2:30])
        fitted[name] = {"parameters": own, "before": one.predict_proba(X[40:]).tolist()}
        fitted[name] |= {"labels": one.predict(X[40:]).tolist(), "pickle": pickle.dumps(one, 4)}
        fitted[name]["after"] = one.partial_fit(X[30:40], y[30:]).predict_proba(X[40:]).tolist()
    data = {"more": [X[30:40].tolist(), y[30:].tolist()], "queries": X[40:].tolist()}
    return {"classifier": facts, "estimators": fitted, **data}


def _file(here):
    copy, vacuumed = here.folder / "copy", here.folder / "vacuumed"
    with closing(sqlite3.connect(Path(here.config.home) / FILE_NAME)) as database:
        database.execute("VACUUM INTO ?", [str(copy)])
    with closing(sqlite3.connect(copy)) as database:
        stored.relocate_in_file(database, stored.FILES_FOLDER, stored.LEARN_TOKEN)
        database.execute("VACUUM INTO ?", [str(vacuumed)])
    return vacuumed.read_bytes()


def _servers(here, former_topics):
    def named(fields):
        return {name.decode(): value for name, value in fields.items()}

    saved = {"hashes": {}, "streams": {}, "topics": {}, "groups": {}}
    with redis.Redis.from_url(here.config.redis.url.reveal(), protocol=2) as client:
        for key in sorted(map(bytes.decode, client.keys(f"*{here.config.model.name}*"))):
            if client.type(key) == b"hash":
                saved["hashes"][key] = named(client.hgetall(key))
            elif not key.endswith(":lease"):
                saved["streams"][key] = {at.decode(): named(fields) for at, fields in client.xrange(key)}
    stored.relocate_in_hashes(saved["hashes"], stored.FILES_FOLDER, stored.LEARN_TOKEN)
    groups = {"labeled": here.config.groups.trainers, "events": here.config.groups.scorers}
    kinds = {getattr(here.config.topics, kind): kind for kind in here.config.topics.__struct_fields__}
    for name, kind in (kinds | dict.fromkeys(former_topics, "labeled")).items():
        here.configure(topics={kind: name})
        broker = here.backend.broker
        if not (topic := broker.topic(name)):
            continue
        messages = list(map(dataclasses.asdict, here.messages(kind)))
        saved["topics"][name] = {"id": topic.id, "messages": messages}
        if group := groups.get(kind):
            notes = broker.commit_notes(group, name)
            for partition, offset in broker.committed(group, name).items():
                saved["groups"].setdefault(group, []).append([name, partition, offset, notes[partition]])
    return saved


def _save(name, data):
    assert tempfile.gettempdir().encode() + b"/" not in data
    (stored.FOLDER / f"{name}.gz").write_bytes(gzip.compress(data, mtime=0))


def _make(number, scenario, servers):
    # On the servers each scenario has a name of its own until it is saved.
    name = stored.NAME[:-1] + str(number) if servers else stored.NAME
    tables = servers | {"kafka": servers.get("kafka", {}) | {"partitions": 2}}
    with tempfile.TemporaryDirectory() as folder, Interrupted(Path(folder), name, tables) as here:
        facts = {"files": {}} | scenario(here)
        if servers:
            saved = stored.replaced(_servers(here, facts.get("former_topics", [])), {name: stored.NAME})
            _save(f"{scenario.__name__}.servers.msgpack", msgpack.packb(saved))
            return
        own = {key: value for key, value in here.tables.items() if key != "home"}
        own["model"] = {key: value for key, value in own["model"].items() if key != "name"}
        _save(f"{scenario.__name__}.facts.msgpack", msgpack.packb(facts | {"tables": own}))
        _save(f"{scenario.__name__}.db", _file(here))


def main():
    stored.FOLDER.mkdir()
    _save("pickles.msgpack", msgpack.packb(pickles()))
    workers = local.LocalWorkers
    with (
        tempfile.TemporaryDirectory() as folder,
        RedisServer(Path(folder, "redis")) as store,
        KafkaServer(Path(folder, "kafka")) as kafka,
        patch.object(socket, "gethostname", lambda: "example"),
        patch.object(once, "EVENTS_PER_MESSAGE", 10),
        # `learn` only sends, so that a scenario decides what the trainers have read.
        patch.object(learn, "_wait"),
        patch.object(local, "LocalWorkers", lambda config, _: workers(config, [])),
    ):
        servers = {"kafka": {"servers": kafka.servers, "driver": "confluent"}, "redis": {"url": store.url}}
        for tables in {}, servers:
            for number, scenario in enumerate([files, letters, late_labels, history, half_life, leftovers]):
                _make(number, scenario, tables)


if __name__ == "__main__":
    main()
