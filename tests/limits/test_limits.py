"""Each default limit from both sides, and the inputs below them that cost the most."""

import json
import os
import subprocess
import sys
from pathlib import Path

from msgpack import packb

from tests.deployment import Deployment, backend_tables
from tests.waiting import wait_for
from workers.merger.worker import Merger
from workers.trainer.worker import Trainer

GOOD = {"label": "a", "x": "fine"}


def run_module(module, *arguments, input=b"", **environment):
    done = subprocess.run(
        [sys.executable, "-m", f"tests.limits.{module}", *arguments],
        input=input,
        cwd=Path(__file__).parents[2],
        env=os.environ | {"OPENBLAS_NUM_THREADS": "1"} | environment,
        capture_output=True,
        timeout=600,
    )
    assert done.returncode == 0, done.stderr.decode()
    return json.loads(done.stdout)


def capped(field, *messages):
    """The examples learned and the reasons given, by a model with the one field x."""
    packed = [message if isinstance(message, bytes) else packb(message) for message in messages]
    return run_module("capped", json.dumps({"model": {"fields": {"x": field}}}), input=packb(packed))


def test_message_size_list_length_and_label_length():
    def sized(size):
        return json.dumps(GOOD).encode().ljust(size)

    labeled = [GOOD | {"label": "é" * length} for length in (256, 257)]
    assert capped(
        "text", sized(8 << 20), sized((8 << 20) + 1), [GOOD] * 100_000, [GOOD] * 100_001, *labeled
    ) == [
        100_002,
        [
            "the message has 8,388,609 bytes, and limits.message_bytes is 8,388,608",
            "the list has 100,001 events, and limits.events_per_list is 100,000",
            "the label has 257 characters, and limits.label_length is 256",
        ],
    ]


def test_features_in_an_event():
    events = [{"label": "a", "x": [1] * 1_000_000 + [last]} for last in (0, 1)]
    reason = "the event has 1,000,001 features, and limits.features_per_event is 1,000,000"
    assert capped("counts", *events) == [1, [reason]]


def test_nesting_in_both_encodings_whether_or_not_the_model_reads_it():
    def nested(key, depth):
        return [
            b'{"label": "a", "x": "fine", "%s": %s%s}' % (key, b"[" * (depth - 1), b"]" * (depth - 1)),
            b"\x83" + packb(GOOD)[1:] + packb(key.decode()) + b"\x91" * (depth - 1) + b"\xc0",
        ]

    too_deep = [*nested(b"y", 10_001), *nested(b"x", 10_001), *nested(b"y", 4_000_000)]
    examples, reasons = capped("text", *nested(b"y", 500), *too_deep)
    assert (examples, reasons) == (2, ["the message is nested too deeply"] * 6)


def test_classes():
    examples, reasons = capped("text", [GOOD | {"label": f"c{i}"} for i in range(10_001)])
    assert (examples, reasons) == (
        10_000,
        ['the label "c10000" would be one class too many: limits.classes is 10,000'],
    )


def test_trainers_share_the_limit_on_classes(request, tmp_path, name):
    with Deployment(
        tmp_path, name, backend_tables("confluent", request) | {"limits": {"classes": 25}}
    ) as shared:
        shared.backend.topic(shared.config.topics.labeled)
        trainers = [shared.worker(Trainer) for _ in range(2)]

        def step_until(condition):
            wait_for(lambda: [trainer.step() for trainer in trainers] and condition(), 90)

        step_until(lambda: [len(trainer._partitions) for trainer in trainers] == [3, 3])
        for partition in range(6):
            events = [{"label": f"c{partition}-{i}", "text": "a"} for i in range(5)]
            shared.send("labeled", events, partition=partition)
        step_until(lambda: shared.status()["lag"] == 0)
        for trainer in trainers:
            trainer.close()
        shared.drain(Merger)
        assert (len(shared.status()["classes"]), shared.status()["dead_letters"]) == (25, 5)


def test_long_runs_of_marks_and_text_that_normalising_lengthens():
    texts = ["a" + "\u0301\u0316" * 200_000, "\u0f73" * 200_000, "\uff9e\u0334" * 200_000, "\ufdfa" * 200_000]
    assert capped("text", *({"label": "a", "x": text} for text in texts)) == [4, []]


def test_a_huge_size_costs_nothing_and_a_long_list_of_faults_gets_one_reason():
    sparse = {"size": 2**53, "indices": [2**53 - 1], "values": [1]}
    events = [{"label": "a", "x": x} for x in (sparse, sparse | {"size": 2**53 + 1}, [""] * 8_000_000)]
    examples, (size, item) = capped("counts", *events)
    assert (examples, "size must be" in size, item) == (1, True, 'a count of x is "", not a number')


def test_many_classes_with_long_number_lists():
    events = [{"label": "a", "x": [1] * 65_537}, *({"label": f"c{i}", "x": [1] * 65_536} for i in range(65))]
    examples, reasons = capped("number", *events)
    assert (examples, reasons[0]) == (64, "x has 65,537 numbers, but the most is 65,536")
    assert reasons[1:] == ['the label "c64" would be class 65, too many for its number fields\' sizes']
