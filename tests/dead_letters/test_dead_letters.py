"""Letters without a payload, and the limit on the share of refused events."""

import json

import pytest

from streamnb.dead_letters.delivery import PREFIX, WITHHELD
from streamnb.dead_letters.replay import Replay
from streamnb.errors import StreamnbError
from tests.states import texts
from workers.merger.worker import Merger
from workers.scorer.worker import Scorer
from workers.trainer.worker import Trainer

UNLABELED = {"text": "no label"}


def test_without_a_payload_nothing_of_the_event_gets_out(embedded):
    fields = {"text": "text", "amount": "number", "clicks": {"type": "counts", "size": 3}}
    embedded.configure(model={"fields": fields}, dead_letters={"payload": False}, labels={"allowed": ["a"]})
    reasons = {
        b"private bytes": "the message is neither msgpack nor JSON",
        b'{"private": ': "the message is not valid JSON",
        b'["private", {"label": "a", "text": "fine"}]': "not a map",
        b'{"label": "private", "text": "x"}': "the label is not in labels.allowed",
        b'{"label": "a", "amount": "private, not a string"}': "amount: not a number",
        b'{"label": "a", "text": ["private"]}': "text: not a string",
        b'{"label": "a", "clicks": {"private": -1}}': "clicks: has a negative count",
        b'{"label": "a", "clicks": {"limits.classes": -1}}': "clicks: has a negative count",
        b'{"label": "a", "clicks": {"indices": [4111111111], "values": [1]}}': (
            "clicks: has an index past the field's size"
        ),
    }
    count = len(reasons)
    embedded.send("labeled", reasons, keys=[b"private"] * count, headers=[[("private", b"private")]] * count)
    logged = embedded.cli("trainer", "--drain").stderr
    letters = sorted(
        embedded.messages("dead_letters"), key=lambda one: int(dict(one.headers)[PREFIX + "offset"])
    )
    assert [dict(one.headers)[PREFIX + "exception.message"].decode() for one in letters] == [
        *reasons.values()
    ]
    assert {(one.key, one.value) for one in letters} == {(None, None)}
    assert not [word for word in ("private", "4111111111") if word in logged + repr(letters)]
    assert embedded.cli("replay", status=1).stderr.count("dead_letters.payload was false") == count


def test_too_large_a_share_halts_the_trainer_before_anything_is_written(embedded):
    embedded.configure(dead_letters={"max_share": 0.1})
    embedded.send("labeled", texts(179) + [UNLABELED] * 21)
    said = embedded.cli("trainer", "--drain", status=1).stderr
    assert "21 of the last 200 events" in said
    assert "the event has no label" in said
    assert (embedded.status()["lag"], embedded.messages("dead_letters")) == (200, [])
    embedded.configure(dead_letters={"max_share": 0.105})
    embedded.drain(Trainer, Merger)
    assert (embedded.status()["examples"], embedded.status()["dead_letters"]) == (179, 21)


def test_tiny_batches_are_judged_over_a_window(embedded):
    embedded.configure(dead_letters={"max_share": 0.2, "window": 10}, trainer={"batch_messages": 1})
    embedded.send("labeled", [UNLABELED, UNLABELED, *texts(10)] * 2 + [UNLABELED] * 5, partition=0)
    with pytest.raises(StreamnbError, match="3 of the last 10 events"):
        embedded.drain(Trainer)
    assert (embedded.status()["lag"], len(embedded.messages("dead_letters"))) == (3, 6)


def test_a_scorer_halts_too_and_commits_nothing(embedded):
    embedded.send("labeled", texts(10))
    embedded.drain(Trainer, Merger)
    embedded.configure(dead_letters={"max_share": 0})
    embedded.send("events", [b"junk"])
    with pytest.raises(StreamnbError, match="max_share is 0"):
        embedded.drain(Scorer)
    assert (embedded.status()["event_lag"], embedded.messages("dead_letters")) == (1, [])


def test_a_list_does_not_multiply_large_headers(embedded):
    embedded.send("labeled", [json.dumps([UNLABELED] * 2000).encode()], headers=[[("large", b"x" * 500_000)]])
    embedded.drain(Trainer)
    letters = [dict(letter.headers) for letter in embedded.messages("dead_letters")]
    assert sum("large" in headers for headers in letters) == 9
    assert sum(headers.get(WITHHELD) == b"headers" for headers in letters) == 1991
    assert Replay(embedded.backend, dry_run=True).run().sent == 2000
