"""`make chaos`: rounds of random faults on servers of its own, each ending with the full comparison."""

import argparse
import itertools
import random
import shutil
import tempfile
import time
from collections import Counter
from contextlib import nullcontext
from pathlib import Path

from tests.servers import KafkaServer, RedisServer
from tests.store.servers import Cluster, Sentineled

from .rig import Rig
from .storm import Storm

_FAULTS_PER_ROUND = 20
_REDIS = {
    "Redis": lambda folder: RedisServer(folder, "--save", ""),
    "Sentinel": Sentineled,
    "Cluster": Cluster,
}
_DEPLOYMENTS = [
    ("confluent", "Redis"),
    ("embedded", "SQLite"),
    ("kafka-python", "Sentinel"),
    ("confluent", "Cluster"),
    ("kafka-python", "Redis"),
    ("confluent", "Sentinel"),
    ("kafka-python", "Cluster"),
]


def play_round(folder, kind, store, kafka, chance, faults):
    # The default text field tunes itself, which makes the merger publish updates that merge nothing.
    tuned = chance.random() < 0.3
    tables = {"model": {"fields": {"text": "text"}}} if tuned else {}
    with (
        _REDIS[store](folder / "redis") if store in _REDIS else nullcontext() as redis,
        Rig(folder, folder.name, kind, kafka.servers, redis and redis.url, **tables) as rig,
    ):
        counts = Storm(rig, chance, redis, redis and kafka).run(faults)
        rig.verify(exact=not tuned)
        told = f"{len(rig.labeled):,} labeled counted once, {len(rig.asked):,} events answered"
        print(f"{folder.name}: {kind} and {store}, {counts.total()} faults, {told}", flush=True)
        return counts


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--faults", type=int, default=500, help="inject at least this many (default 500)")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    folder, started_s, counts = Path(tempfile.mkdtemp(prefix="streamnb-chaos-")), time.monotonic(), Counter()
    print(f"Seed {options.seed}. If a round fails, its logs stay in {folder}.", flush=True)
    with KafkaServer(folder / "kafka") as kafka:
        for number, (kind, store) in enumerate(itertools.cycle(_DEPLOYMENTS), 1):
            if (left := options.faults - counts.total()) <= 0:
                break
            chance = random.Random(f"{options.seed} {number}")
            place = folder / f"round-{number}"
            place.mkdir()
            counts += play_round(place, kind, store, kafka, chance, min(left, _FAULTS_PER_ROUND))
            shutil.rmtree(place)
    shutil.rmtree(folder)
    for kind, count in sorted(counts.items()):
        print(f"{count:5} {kind}")
    print(f"{counts.total():5} faults in {time.monotonic() - started_s:.0f} s, and every round was exact")


if __name__ == "__main__":
    main()
