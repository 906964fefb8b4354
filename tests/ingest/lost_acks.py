"""Sends that reach the real broker and then report an outage. As a program, it is `streamnb` with such sends."""

import runpy
import sys
from pathlib import Path

from streamnb.errors import UnavailableError
from streamnb.journal.backend import Backend

COMMAND = [sys.executable, "-P", __file__]


def plan(deployment, *arriving):
    """For each of the next sends to the labeled topic, how many messages arrive before it fails, or "ok"."""
    (deployment.folder / "lost-acks").write_text(" ".join(map(str, arriving)))


def lose_acks(patch, folder):
    connect, file = Backend.producer.func, Path(folder) / "lost-acks"

    def producer(backend):
        if "lossy" not in vars(backend):
            backend.lossy = _Producer(connect(backend), backend.config.topics.labeled, file)
        return backend.lossy

    patch(Backend, "producer", property(producer))


class _Producer:
    def __init__(self, real, topic, file):
        self._real, self._topic, self._file = real, topic, file

    def send(self, topic, values, keys=None, headers=None, partition=None):
        steps = self._file.read_text().split() if topic == self._topic and self._file.exists() else []
        if not steps or steps[0] == "ok":
            too_large = self._real.send(topic, values, keys, headers, partition)
            if steps:
                self._file.write_text(" ".join(steps[1:]))
            return too_large
        arriving = slice(int(steps[0]))
        self._real.send(topic, values[arriving], None, headers[arriving], partition)
        self._file.write_text(" ".join(steps[1:]))
        raise UnavailableError("the broker did not answer")


if __name__ == "__main__":
    lose_acks(setattr, ".")
    runpy.run_module("streamnb_workers", run_name="__main__")
