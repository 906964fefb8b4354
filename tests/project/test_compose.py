"""docker-compose.yml's settings and commands, run on local servers. No container is started."""

import json
import os
import re
import secrets
import subprocess
import sys
from collections import defaultdict
from contextlib import ExitStack
from pathlib import Path

import httpx
import pytest
import redis
import yaml
from kafka import KafkaAdminClient

from tests.servers import KafkaServer, RedisServer, free_port
from tests.waiting import wait_for

ROOT = Path(__file__).parents[2]
SERVICES = yaml.safe_load((ROOT / "docker-compose.yml").read_text())["services"]
ROLES = ("trainer", "merger", "scorer")
TOKEN = secrets.token_hex(16)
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

    def own(self, service, value):
        """A service has a container's ports to itself, and the user's shell gives it the token."""
        value = re.sub(r"\b(9470|8000)\b", lambda match: str(self.ports[service, match[1]]), value)
        return value.replace("0.0.0.0", "127.0.0.1").replace("${STREAMNB_TOKEN:-}", TOKEN)

    def container(self, service, *arguments):
        """subprocess's arguments for the service's own command, or as in `docker compose run`."""
        settings = SERVICES[service]["environment"]
        environment = {key: self.local(self.own(service, outside(service, v))) for key, v in settings.items()}
        environment["PATH"] = str(Path(sys.executable).parent)
        command = [
            *(word.replace("$$", "$") for word in SERVICES[service].get("entrypoint", ENTRYPOINT)),
            *(arguments or (self.own(service, word) for word in SERVICES[service]["command"])),
        ]
        return {"args": command, "env": os.environ | environment, "cwd": self.folder}

    def is_healthy(self, service):
        _, *check = (self.own(service, word) for word in SERVICES[service]["healthcheck"]["test"])
        return (
            subprocess.run(**self.container(service) | {"args": check}, capture_output=True).returncode == 0
        )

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


def test_the_web_service_starts_with_the_rest_and_has_no_fixed_token(tmp_path):
    web = SERVICES["web"]
    assert "profiles" not in web and web["environment"]["STREAMNB_TOKEN"] == "${STREAMNB_TOKEN:-}"
    (program := tmp_path / "streamnb").write_text('#!/bin/sh\necho "$STREAMNB_TOKEN" "$@"')
    program.chmod(0o755)

    def start(token):
        command = [word.replace("$$", "$") for word in web["entrypoint"]] + web["command"]
        environment = {"PATH": f"{tmp_path}:{Path(sys.executable).parent}", "STREAMNB_TOKEN": token}
        result = subprocess.run(command, env=environment, capture_output=True, text=True, check=True)
        used, *arguments = result.stdout.split()
        assert arguments == web["command"]
        return used, result.stderr

    assert start(TOKEN) == (TOKEN, "")
    made, said = start("")
    assert len(made) == 64 and made in said and made != start("")[0]
    assert web["ports"][0].endswith(f":{web['command'][-1]}")
    assert (web["read_only"], web["user"]) == (True, "10001")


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
        services = (*ROLES, "web")
        assert not any(map(stack.is_healthy, services))
        for role in services:
            workers.append(cleanup.enter_context(subprocess.Popen(**stack.container(role))))
            cleanup.callback(workers[-1].kill)

        def ask(*arguments):
            assert [worker.poll() for worker in workers] == [None] * len(services)
            return stack.run(*arguments)

        stack.run("send", "-", "--to", "labeled", rows=labeled)
        wait_for(lambda: json.loads(ask("status", "--json"))["examples"] == len(labeled), 150, "the model")
        stack.run("send", "-", "--to", "events", rows=[{"id": "m1", "text": "a prize for you"}])
        output = wait_for(lambda: ask("tail", "predictions", "--from-start", "--drain"), 90, "a prediction")
        prediction = json.loads(output.splitlines()[0])
        assert (prediction["id"], prediction["label"]) == ("m1", "spam")

        wait_for(lambda: all(map(stack.is_healthy, services)), 60, "the health checks")
        with httpx.Client(
            base_url=stack.own("web", "http://127.0.0.1:8000"), trust_env=False, timeout=60
        ) as web:
            event, bearer = {"text": "a prize"}, {"Authorization": f"Bearer {TOKEN}"}
            assert web.post("/predict", json=event).status_code == 401
            wait_for(lambda: web.post("/predict", json=event, headers=bearer).json().get("label") == "spam")

        for worker in workers:
            worker.terminate()
        assert [worker.wait(30) for worker in workers] == [0] * len(services)
