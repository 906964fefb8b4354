"""A Kafka and a Redis of a benchmark's own, and streamnb's commands on them."""

import sys
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import redis

from tests.deployment import toml
from tests.servers import KafkaServer, RedisServer, Unavailable
from tests.waiting import wait_for

from .process import ENVIRONMENT

REDIS_CONF = Path(__file__).parents[1] / "config" / "redis.conf"


class _Broker(KafkaServer):
    # With the optimising compiler, which the tests leave off to start sooner.
    java_options = ("-Xms1g", "-Xmx1g")


@dataclass(frozen=True)
class Servers:
    kafka: str
    redis: str
    folder: Path

    def new_model(self, **tables: dict[str, Any]) -> tuple[str, dict[str, str]]:
        """A new model's name, and the environment in which commands work on it."""
        name = f"model-{uuid.uuid4().hex[:8]}"
        file = self.folder / f"{name}.toml"
        file.write_text("".join(f"{key} = {toml(table)}\n" for key, table in tables.items()))
        variables = {"CONFIG": str(file), "MODEL": name, "KAFKA": self.kafka, "REDIS": self.redis}
        return name, ENVIRONMENT | {f"STREAMNB_{key}": value for key, value in variables.items()}


@contextmanager
def running() -> Iterator[Servers]:
    try:
        with (
            tempfile.TemporaryDirectory(prefix="streamnb-bench-") as folder,
            _Broker(Path(folder, "kafka")) as kafka,
            RedisServer(Path(folder, "redis"), REDIS_CONF) as store,
        ):
            yield Servers(kafka.servers, store.url, Path(folder))
    except Unavailable as error:
        sys.exit(f"To run the benchmark, {error}.")


def redis_seconds(url: str) -> float:
    """All that the server has used so far, with the children that rewrite its log."""
    with redis.from_url(url) as client:
        # A child is counted only once it has ended.
        wait_for(lambda: not client.info("persistence")["aof_rewrite_in_progress"], 120, "Redis's rewrite")
        usage = client.info("cpu")
    return sum(usage[f"used_cpu_{mode}{whose}"] for mode in ("user", "sys") for whose in ("", "_children"))
