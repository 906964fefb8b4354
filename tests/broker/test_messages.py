"""Topics, sending and reading: the same on every broker."""

import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from streamnb.broker.protocol import MissingTopicError, OutOfRangeError, Reassigned
from tests.waiting import wait_for

from .readers import Reader


def numbered(count):
    return [b"%d" % number for number in range(count)]


def test_only_create_topic_creates_a_topic_and_it_tolerates_a_race(connect, broker, producer, name):
    with pytest.raises(MissingTopicError, match=name):
        producer.send(name, [b"x"])
    with pytest.raises(MissingTopicError, match=name):
        broker.consumer(name, name)
    assert broker.topic(name) is None
    assert broker.committed(name, name) == {}

    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda racer: racer.create_topic(name), [connect() for _ in range(3)]))
    made = broker.topic(name)
    assert made.id
    assert made.replication == 1
    assert made.first_offsets == made.end_offsets == {0: 0, 1: 0, 2: 0}

    producer.send(name, [b"x"], partition=1)
    broker.create_topic(name)
    assert (broker.topic(name).id, broker.topic(name).end_offsets) == (made.id, {0: 0, 1: 1, 2: 0})
    with pytest.raises(MissingTopicError, match="partition 3"):
        producer.send(name, [b"x"], partition=3)


def test_every_column_comes_back_tombstones_included(producer, topic, reader):
    values = [b"a", None, b"", None, b"\xff"]
    keys = [b"k", b"gone", b"", None, None]
    headers = [[("trace", b"1"), ("trace", b"\xff"), ("é", b"")], None, None, [("a", b"b")], None]
    assert producer.send(topic, []) == []
    assert producer.send(topic, values, keys, headers, partition=2) == []

    messages = reader.read(5)
    assert [(m.value, m.key, m.headers or None) for m in messages] == list(
        zip(values, keys, headers, strict=True)
    )
    assert [(m.partition, m.offset) for m in messages] == [(2, offset) for offset in range(5)]
    assert all(abs(m.timestamp_ms / 1000 - time.time()) < 60 for m in messages)
    rows = [
        row
        for b in reader.batches
        for row in zip(
            b.partitions(), b.offsets(), b.timestamps_ms(), b.keys(), b.values, b.headers(), strict=True
        )
    ]
    assert rows == [
        (m.partition, m.offset, m.timestamp_ms, m.key, m.value, m.headers or None) for m in messages
    ]

    empty = reader.consumer.poll(10, 0)
    assert (empty.values, empty.keys(), empty.headers(), empty.offsets().tolist()) == ([], [], [], [])
    assert empty.next_offsets == {0: 0, 1: 0, 2: 5}


def test_a_header_without_a_value_can_be_sent(producer, topic, reader):
    producer.send(topic, [b"x"], headers=[(("flag", None),)])
    assert [(name, value or None) for name, value in reader.read(1)[0].headers] == [("flag", None)]


def test_keys_partition_as_in_java(connect, name, closing):
    # From org.apache.kafka.common.utils.Utils.murmur2 in Kafka's own jar.
    java_hashes = {
        b"": 275646681,
        b"a": -1563381124,
        b"ab": 316155434,
        b"t-1": 483952774,
        b"user": 843406574,
        b"ticket-42": 76268101,
        b"caf\xe9 au lait": -810161756,
    }
    broker = connect(partitions=7)
    broker.create_topic(name)
    closing(broker.producer()).send(name, [b"x"] * (len(java_hashes) + 1), [*java_hashes, None])
    messages = closing(Reader(broker.consumer(name, None))).read(len(java_hashes) + 1)
    placed = {message.key: message.partition for message in messages if message.key is not None}
    assert placed == {key: (hashed & 0x7FFFFFFF) % 7 for key, hashed in java_hashes.items()}


def test_messages_without_keys_are_spread(broker, producer, topic):
    producer.send(topic, numbered(900))
    for _ in range(3):
        producer.send(topic, [b"x"])
    assert broker.topic(topic).end_offsets == {0: 301, 1: 301, 2: 301}


def test_next_offsets_follow_exactly_what_was_delivered(broker, producer, topic, reader):
    producer.send(topic, numbered(1000))
    reader.max_messages = 37
    assert sorted(reader.catch_up(broker.topic(topic))) == sorted(numbered(1000))
    delivered = Counter()
    for batch in reader.batches:
        assert len(batch.values) <= 37
        for partition, offset in zip(batch.partitions().tolist(), batch.offsets(), strict=True):
            assert offset == delivered[partition]
            delivered[partition] += 1
        assert batch.next_offsets == {partition: delivered[partition] for partition in range(3)}


def test_seek_drops_what_was_fetched_ahead(producer, topic, reader):
    producer.send(topic, numbered(100), partition=0)
    reader.max_messages = 5
    reader.read(5)
    for offset in (80, 3, 3, 95):
        reader.messages.clear()
        reader.consumer.seek({0: offset, 1: 0, 2: 0})
        assert [message.value for message in reader.read(5)[:5]] == numbered(100)[offset : offset + 5]


@pytest.mark.parametrize("grouped", [False, True])
def test_a_consumer_is_silent_before_seek_and_after_pause(broker, producer, topic, closing, grouped):
    producer.send(topic, numbered(10), partition=0)
    reader = closing(Reader(broker.consumer(topic, topic if grouped else None), max_messages=4))
    with pytest.raises(Reassigned) as change:
        wait_for(lambda: reader.consumer.poll(1, 0.1).values)
    assert change.value.partitions == [0, 1, 2]
    assert reader.consumer.poll(10, 0.3).values == []

    reader.consumer.seek({0: 0, 1: 0, 2: 0})
    reader.read(1)
    reader.consumer.pause()
    paused = reader.consumer.poll(10, 0.3)
    assert (paused.values, paused.next_offsets) == ([], reader.stored)
    reader.consumer.seek(reader.stored)
    assert reader.catch_up(broker.topic(topic)) == numbered(10)


def test_an_offset_past_the_end_is_out_of_range(producer, topic, reader):
    producer.send(topic, numbered(3), partition=1)
    reader.read(3)
    reader.consumer.seek({0: 0, 1: 50, 2: 0})
    with pytest.raises(OutOfRangeError, match=f"partition 1 of topic {topic} .*offset 50"):
        reader.read(4)
    producer.send(topic, [b"later"], partition=0)
    assert reader.consumer.poll(10, 0.2).values == []
    reader.consumer.seek({0: 0, 1: 3, 2: 0})
    assert reader.read(4)[3].value == b"later"


def test_only_the_message_that_is_too_large_is_refused(broker, producer, topic, reader):
    assert producer.send(topic, [b"before", bytes(9 << 20), b"after"]) == [1]
    assert sorted(reader.catch_up(broker.topic(topic))) == [b"after", b"before"]


def test_a_batch_is_bounded_in_bytes(broker, producer, topic, reader):
    producer.send(topic, [bytes(400_000)] * 60)
    assert len(reader.catch_up(broker.topic(topic))) == 60
    assert max(sum(map(len, batch.values)) for batch in reader.batches) <= 16 << 20
