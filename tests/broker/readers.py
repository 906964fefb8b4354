"""Consumers driven as a worker drives them. Run as a module, this is a group member in its own process."""

import json
import subprocess
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

import pytest

from streamnb.broker import open_broker
from streamnb.broker.protocol import Reassigned
from streamnb.config.kafka import KafkaConfig
from streamnb.errors import UnavailableError
from tests.waiting import wait_for

DRIVERS = ["confluent", "kafka-python"]
on_kafka = pytest.mark.parametrize("driver", DRIVERS)


class Reader:
    """Resumes from `stored`, which it keeps up to date and may share with other readers."""

    def __init__(self, consumer, stored=None, max_messages=50_000):
        self.consumer = consumer
        self.stored = {} if stored is None else stored
        self.max_messages = max_messages
        self.wait_s = 0.05
        self.assignments = []
        self.batches = []
        self.messages = []

    @property
    def partitions(self):
        return self.assignments[-1] if self.assignments else None

    @property
    def values(self):
        return [message.value for message in self.messages]

    def step(self):
        try:
            batch = self.consumer.poll(self.max_messages, self.wait_s)
        except Reassigned as change:
            self.consumer.seek({partition: self.stored.get(partition, 0) for partition in change.partitions})
            self.assignments.append(change.partitions)
            return
        if batch.values:
            self.batches.append(batch)
            self.messages += map(batch.message, range(len(batch.values)))
        self.stored.update(batch.next_offsets)

    def until(self, condition):
        # Polling does the waiting, so a reader with a backlog takes no pauses.
        deadline = time.monotonic() + 30
        while self.step() or not condition():
            assert time.monotonic() < deadline, "the reader waited in vain"
        return self

    def read(self, count):
        return self.until(lambda: len(self.messages) >= count).messages

    def catch_up(self, topic):
        return self.until(lambda: self.stored == topic.end_offsets).values

    def close(self):
        self.consumer.close()


class Member(Reader):
    """Polls in its own thread, since a rebalance needs every member at once."""

    def __init__(self, *arguments, **options):
        super().__init__(*arguments, **options)
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def _run(self):
        while not self._stop.is_set():
            with suppress(UnavailableError):
                self.step()

    def close(self):
        self._stop.set()
        self._thread.join()
        super().close()


class MemberProcess:
    def __init__(self, settings, home, topic):
        self._log = Path(home) / "assignments"
        command = [sys.executable, "-m", __name__, json.dumps(settings), str(home), topic]
        with self._log.open("w") as log:
            self.process = subprocess.Popen(command, stdout=log, cwd=Path(__file__).parents[2])

    @property
    def assignments(self):
        return [json.loads(line) for line in self._log.read_text().split("\n")[:-1]]

    @property
    def partitions(self):
        return (self.assignments or [None])[-1]

    def close(self):
        self.process.kill()
        self.process.wait()


def wait_until_shared(*members, partitions=3):
    def shared():
        held = [member.partitions for member in members]
        return None not in held and sorted(p for share in held for p in share) == list(range(partitions))

    wait_for(shared, what="each partition to have one reader")


if __name__ == "__main__":
    settings, home, topic = sys.argv[1:]
    consumer = open_broker(KafkaConfig(**json.loads(settings)), Path(home)).consumer(topic, topic)
    while True:
        try:
            consumer.poll(100, 0.1)
        except Reassigned as change:
            print(change.partitions, flush=True)
