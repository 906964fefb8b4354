"""docker-compose.yml's settings and commands, run on local servers. No container is started."""

import json
import os
import re
import subprocess
import sys
from collections import defaultdict
from contextlib import ExitStack
from pathlib import Path

import pytest
import redis
import yaml
from kafka import KafkaAdminClient

from tests.servers import KafkaServer, RedisServer, free_port
from tests.waiting import wait_for

ROOT = Path(__file__).parents[1]
SERVICES = yaml.safe_load((ROOT / "docker-compose.yml").read_text())["services"]
ROLES = ("trainer", "merger", "scorer")
ENTRYPOINT = json.loads(re.search(r"^ENTRYPOINT (.*)", (ROOT / "Dockerfile").read_text(), re.M)[1])


def mounts(service):
    """Each path in the container, and the file or volume that is mounted there."""
    return {target: source for source, target, *_ in (v.split(":") for v in SERVICES[service]["volumes"])}


def outside(service, value):
    """A mounted file's place in the checkout. Any other value is unchanged."""
    return str(ROOT / mounts(service)[value]) if value in mounts(service) else value


class Stack:
    """The file's servers, with each of its ports swapped for a free one on loopback."""

    def __init__(self, folder):
        self.folder = folder
        self.redis = RedisServer(
            folder / "redis", *(outside("redis", word) for word in SERVICES["redis"]["command"][1:])
        )
        self.ports = defaultdict(free_port, {"6379": self.redis.port})
        self.kafka = KafkaServer(folder / "kafka")
        self.kafka.properties = {
            variable.removeprefix("KAFKA_").lower().replace("_", "."): self.local(str(value))
            for variable, value in SERVICES["kafka"]["environment"].items()
        } | {"log.dirs": "data"}

    def local(self, value):
        address = r"(?:kafka|redis|localhost|127\.0\.0\.1|(?<=//)):(\d+)"
        return re.sub(address, lambda match: f"127.0.0.1:{self.ports[match[1]]}", value)

    def container(self, service, *arguments):
        """subprocess's arguments for the service's own command, or as in `docker compose run`."""
        settings = SERVICES[service]["environment"]
        environment = {key: self.local(outside(service, value)) for key, value in settings.items()}
        environment["PATH"] = str(Path(sys.executable).parent)
        command = [*ENTRYPOINT, *(arguments or SERVICES[service]["command"])]
        return {"args": command, "env": os.environ | environment, "cwd": self.folder}

    def run(self, *arguments, rows=()):
        lines = "".join(json.dumps(row) + "\n" for row in rows)
        result = subprocess.run(
            **self.container("trainer", *arguments), input=lines, capture_output=True, text=True
        )
        assert result.returncode == 0, result.stderr
        return result.stdout


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    stack = Stack(tmp_path_factory.mktemp("compose"))
    with stack.redis, stack.kafka:
        yield stack


def test_ports_are_published_on_loopback_only():
    ports = [port for service in SERVICES.values() for port in service.get("ports", [])]
    assert ports
    assert all(port.startswith("127.0.0.1:") for port in ports)


@pytest.mark.parametrize("role", ROLES)
def test_workers_can_be_scaled_and_write_only_to_the_compiler_cache(role):
    assert not {"container_name", "ports"} & SERVICES[role].keys()
    assert SERVICES[role]["read_only"]
    assert re.search(r"NUMBA_CACHE_DIR=(\S+)", (ROOT / "Dockerfile").read_text())[1] in mounts(role)


def test_kafka_keeps_its_data_in_a_volume_and_answers_on_the_published_port(stack):
    assert SERVICES["kafka"]["environment"]["KAFKA_LOG_DIRS"] in mounts("kafka")
    published = stack.local(SERVICES["kafka"]["ports"][0].rpartition(":")[0])
    admin = KafkaAdminClient(bootstrap_servers=published)
    try:
        assert [f"{b['host']}:{b['port']}" for b in admin.describe_cluster()["brokers"]] == [published]
    finally:
        admin.close()


def test_redis_evicts_nothing_and_survives_a_crash(stack, name):
    with redis.from_url(stack.redis.url) as client:
        assert client.config_get("maxmemory-policy") == {"maxmemory-policy": "noeviction"}
        client.set(name, "kept")
        wait_for(lambda: client.info("persistence")["aof_buffer_length"] == 0, 10, "Redis to write its log")
    stack.redis.kill()
    stack.redis.start()
    with redis.from_url(stack.redis.url) as client:
        assert client.get(name) == b"kept"


def test_the_workers_turn_an_event_into_a_prediction(stack):
    labeled = [{"label": "spam", "text": "win a prize"}, {"label": "ham", "text": "see you at lunch"}] * 10
    with ExitStack() as cleanup:
        workers = []
        for role in ROLES:
            workers.append(cleanup.enter_context(subprocess.Popen(**stack.container(role))))
            cleanup.callback(workers[-1].kill)

        def ask(*arguments):
            assert [worker.poll() for worker in workers] == [None] * len(ROLES)
            return stack.run(*arguments)

        stack.run("send", "-", "--to", "labeled", rows=labeled)
        wait_for(lambda: json.loads(ask("status", "--json"))["examples"] == len(labeled), 150, "the model")
        stack.run("send", "-", "--to", "events", rows=[{"id": "m1", "text": "a prize for you"}])
        output = wait_for(lambda: ask("tail", "predictions", "--from-start", "--drain"), 90, "a prediction")
        prediction = json.loads(output.splitlines()[0])
        assert (prediction["id"], prediction["label"]) == ("m1", "spam")

        for worker in workers:
            worker.terminate()
        assert [worker.wait(30) for worker in workers] == [0] * len(ROLES)
