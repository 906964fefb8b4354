"""`make soak`: a steady stream over a fixed vocabulary, through workers with default settings."""

import argparse
import itertools
import os
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path

from tests.deployment import Deployment
from tests.servers import KafkaServer, RedisServer
from tests.states import MIXED_FIELDS, mixed
from tests.waiting import wait_for

from .rig import ROLES

_TICK_S = 0.1
_MB = 1e6
# Sent round and round, so every feature and cell is there after the first pass.
_DISTINCT_EVENTS = 10_000


def resident_bytes(pid):
    return int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")


def peaks(samples):
    """Of each third of the run. Redis rises and falls with each checkpoint, so only peaks compare."""
    return [max(samples[len(samples) * n // 3 : len(samples) * (n + 1) // 3]) for n in range(3)]


def is_level(samples):
    """The first third is for warming up. The last may pass the peak before it by 3% and 2 MB."""
    *earlier, last = peaks(samples)
    return last <= 1.03 * max(earlier) + 2 * _MB


def stream(deployment, redis, seconds, per_second):
    """Returns the labeled events sent, and the memory of each process in bytes, tick by tick."""
    workers = {role: deployment.start(role) for role in ROLES}
    events, sent, samples = itertools.cycle(mixed(_DISTINCT_EVENTS)), [], defaultdict(list)
    started_s = time.monotonic()
    for tick in range(round(seconds / _TICK_S)):
        time.sleep(max(started_s + tick * _TICK_S - time.monotonic(), 0))
        sent += (batch := list(itertools.islice(events, round(per_second * _TICK_S))))
        deployment.send("labeled", batch)
        deployment.send("events", batch)
        for role, worker in workers.items():
            assert worker.poll() is None, worker.log.read_text()
            samples[role].append(resident_bytes(worker.pid))
        samples["Redis"].append(redis.used_memory_bytes())
    return sent, samples


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=15)
    parser.add_argument("--rate", type=int, default=1000, help="messages a second, on each of the two topics")
    options = parser.parse_args()
    with (
        tempfile.TemporaryDirectory(prefix="streamnb-soak-") as folder,
        KafkaServer(Path(folder, "kafka")) as kafka,
        RedisServer(Path(folder, "redis"), "--save", "") as redis,
    ):
        tables = {"kafka": {"servers": kafka.servers}, "redis": {"url": redis.url}}
        tables["model"] = {"fields": MIXED_FIELDS | {"text": "text"}}
        with Deployment(Path(folder), "soak", tables) as deployment:
            sent, samples = stream(deployment, redis, 60 * options.minutes, options.rate)
            # A worker that had stalled would have level memory too.
            deployment.wait_for_examples(len(sent))
            deployment.assert_learned(sent)
            wait_for(lambda: not deployment.status()["event_lag"], 60, "every event to be answered")
    print(f"{len(sent):,} labeled messages counted once, and as many events answered.")
    print("Peak MB in each third of the run:")
    for name, series in samples.items():
        figures = "".join(f"{peak / _MB:9.1f}" for peak in peaks(series))
        print(f"{name:8}{figures}  {'level' if is_level(series) else 'GROWING'}")
    sys.exit(0 if all(map(is_level, samples.values())) else 1)


if __name__ == "__main__":
    main()
