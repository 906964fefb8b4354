"""Answers stay with their own messages when others in the batch are refused."""

import msgpack

from workers.merger.worker import Merger
from workers.scorer.worker import Scorer
from workers.trainer.worker import Trainer


def test_the_neighbours_of_refused_messages_keep_their_keys_and_traces(embedded):
    embedded.send("labeled", [{"label": "a", "text": "good"}])
    embedded.drain(Trainer, Merger)
    messages = [b"{junk", {"id": 1, "text": "good"}, {"id": 2, "text": 5}, None, {"id": 4, "text": "good"}]
    keys = [b"%d" % i for i in range(5)]
    embedded.send("events", messages, keys=keys, headers=[[("b3", key)] for key in keys], partition=0)
    embedded.drain(Scorer)
    answers = embedded.messages("predictions")
    assert sorted((msgpack.unpackb(one.value)["id"], one.key, list(one.headers)) for one in answers) == [
        (1, b"1", [("b3", b"1")]),
        (4, b"4", [("b3", b"4")]),
    ]
