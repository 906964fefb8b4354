"""Client.learn counts each event once, however its sends fail."""

import pytest

from streamnb import Client, UnavailableError
from tests.ingest.lost_acks import lose_acks, plan
from tests.servers import RedisServer
from workers.merger.worker import Merger
from workers.trainer.worker import Trainer

ONE = {"label": "spam", "text": "free prize"}
MANY = [{"label": f"c{i % 3}", "text": f"w{i}"} for i in range(3500)]


@pytest.fixture
def client(anywhere, monkeypatch):
    anywhere.backend.topic(anywhere.config.topics.labeled)
    lose_acks(monkeypatch.setattr, anywhere.folder)
    with Client(anywhere.folder / "streamnb.toml") as client:
        yield client


def test_it_sends_again_after_a_lost_acknowledgement_or_a_list_that_arrived_in_part(anywhere, client):
    plan(anywhere, 1, 1, "ok", 2, 3)
    assert (client.learn(ONE), client.learn(MANY)) == (1, 3500)
    assert len(anywhere.messages("labeled")) == 3 + 2 + 3 + 4
    anywhere.drain(Trainer, Merger)
    anywhere.assert_learned([ONE, *MANY])


def test_a_call_that_failed_can_be_made_again_and_one_that_succeeded_counts_again(anywhere, client):
    other = ONE | {"text": "other"}
    plan(anywhere, 1, 1, 2)
    for events in ONE, ONE, MANY:
        with pytest.raises(UnavailableError, match="did not answer"):
            client.learn(events, patience_s=0)
    anywhere.drain(Trainer)
    client.learn(other)
    client.learn(iter(MANY))
    client.learn([dict(reversed(ONE.items()))])
    anywhere.drain(Trainer, Merger)
    anywhere.assert_learned([ONE, other, *MANY])
    client.learn(ONE)
    anywhere.drain(Trainer, Merger)
    anywhere.assert_learned([ONE, ONE, other, *MANY])


def test_known_classes_are_taught_while_redis_is_away(embedded, tmp_path_factory):
    with RedisServer(tmp_path_factory.mktemp("redis"), "--appendonly", "yes") as redis:
        embedded.configure(redis={"url": redis.url})
        with Client(embedded.folder / "streamnb.toml") as client:
            client.learn(ONE)
            redis.stop()
            assert client.learn(ONE) == 1
            with pytest.raises(UnavailableError, match=str(redis.port)):
                client.learn(ONE | {"label": "new"}, patience_s=0.1)
        redis.start()
        embedded.drain(Trainer, Merger)
        embedded.assert_learned([ONE, ONE])
