"""The embedded log between processes and on a failing disk."""

import resource
import signal
import subprocess
import sys
from collections import Counter

import pytest

from streamnb.errors import UnavailableError
from tests.waiting import wait_for

from .readers import Member, MemberProcess, Reader, wait_until_shared

pytestmark = pytest.mark.parametrize("driver", ["embedded"])

WRITER = """
import pathlib, sys
from streamnb.broker import open_broker
from streamnb.config.kafka import KafkaConfig
producer = open_broker(KafkaConfig(), pathlib.Path(sys.argv[1])).producer()
for number in range(200):
    value = f"{sys.argv[3]}-{number}"
    producer.send(sys.argv[2], [value.encode()] * 200)
    print(value, flush=True)
"""


def test_killed_writers_leave_every_acknowledged_send_and_no_partial_one(broker, tmp_path, topic, reader):
    logs = [tmp_path / f"writer{number}" for number in range(2)]
    writers = []
    try:
        for log in logs:
            with log.open("w") as output:
                writers.append(
                    subprocess.Popen([sys.executable, "-c", WRITER, tmp_path, topic, log.name], stdout=output)
                )
        wait_for(lambda: all(log.read_text().count("\n") >= 5 for log in logs))
    finally:
        for writer in writers:
            writer.kill()
            writer.wait()
    counts = Counter(reader.catch_up(broker.topic(topic)))
    assert set(counts.values()) == {200}
    assert set(counts) >= {line for log in logs for line in log.read_bytes().split()}


def test_a_killed_members_partitions_move_before_its_session_ends(
    connect, settings, tmp_path, topic, closing
):
    other = closing(MemberProcess(settings | {"session_timeout": "1h"}, tmp_path, topic))
    survivor = closing(Member(connect(session_timeout="1h").consumer(topic, topic)))
    wait_until_shared(other, survivor)
    other.close()
    wait_until_shared(survivor)


def test_idle_polling_writes_nothing(connect, tmp_path, topic, closing):
    member = closing(Member(connect(session_timeout="1h").consumer(topic, topic)))
    wait_until_shared(member)
    observer = closing(connect().consumer(topic, None))
    log = tmp_path / "streamnb.db-wal"
    before = log.read_bytes()
    Reader(observer).step()
    assert observer.poll(10, 0.5).values == []
    assert log.read_bytes() == before


def test_a_full_disk_is_an_outage(broker, producer, topic, reader):
    producer.send(topic, [b"before"], partition=0)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    handler = signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (2 << 20, limits[1]))
    try:
        with pytest.raises(UnavailableError, match=r"streamnb\.db"):
            producer.send(topic, [bytes(1000)] * 5000)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)
    producer.send(topic, [b"after"], partition=0)
    assert reader.catch_up(broker.topic(topic)) == [b"before", b"after"]
