"""A server that is missing or refuses the login as a worker starts is an error, not an outage."""

import socket

import pytest

from tests.deployment import BACKENDS
from tests.servers import RedisServer
from tests.servers.process import HOST

from .rig import ROLES


@pytest.fixture
def nobody_listens():
    """An address that stays this test's own, and refuses connections."""
    with socket.socket() as reserved:
        reserved.bind((HOST, 0))
        yield f"{HOST}:{reserved.getsockname()[1]}"


def assert_each_ends_with_one_line(workers, *told):
    for worker in workers:
        assert worker.ended() == 1, worker.log
        # Every command begins by naming its backend.
        (line,) = [line for line in worker.log.splitlines() if not line.startswith('streamnb: model "')]
        assert all(part in line.lower() for part in told), line
        assert "wrong-secret" not in worker.log


def test_a_server_that_is_not_there(deploy, nobody_listens):
    without_redis = deploy(url=f"redis://{nobody_listens}/0").spawn_all()
    without_kafka = [
        rig.spawn(role)
        for rig in (deploy(kind, servers=nobody_listens) for kind in BACKENDS[1:])
        for role in ("trainer", "scorer")
    ]
    assert_each_ends_with_one_line(without_redis, f"redis at {nobody_listens}", "refused")
    assert_each_ends_with_one_line(without_kafka, f"kafka at {nobody_listens}", "refused")


def test_a_wrong_redis_password(deploy, tmp_path):
    with RedisServer(tmp_path / "redis", "--requirepass", "right") as server:
        rig = deploy(url=server.url.replace("//", "//:wrong-secret@"))
        assert_each_ends_with_one_line([rig.spawn(role) for role in ROLES], str(server.port), "password")


def test_a_wrong_kafka_password(deploy, secure_kafka):
    address = secure_kafka.listeners["SASL_PLAINTEXT"]
    login = {"username": secure_kafka.user, "password": "wrong-secret", "tls": False}
    rigs = [deploy(kind, servers=address, kafka=login) for kind in BACKENDS[1:]]
    workers = [rig.spawn(role) for rig in rigs for role in ("trainer", "scorer")]
    assert_each_ends_with_one_line(workers, address, "authentication")
