"""Deployments and rigs, for the tests of every folder."""

from contextlib import ExitStack, closing
from itertools import count

import pytest
from kafka import KafkaAdminClient

from tests.deployment import BACKENDS, Deployment, backend_tables
from tests.faults.rig import Rig
from tests.servers import RedisServer


@pytest.fixture
def deploy(request, tmp_path, name):
    """Makes rigs, on the shared servers unless given others."""
    numbers = count()
    with ExitStack() as stack:

        def deploy(kind="confluent", servers=None, url=None, **tables):
            if kind != "embedded":
                servers = servers or request.getfixturevalue("kafka_servers")
                url = url or request.getfixturevalue("redis_url")
            number = next(numbers)
            return stack.enter_context(
                Rig(tmp_path / f"{kind}-{number}", f"{name}-{number}", kind, servers, url, **tables)
            )

        yield deploy


@pytest.fixture
def own_redis(tmp_path):
    """One that saves only when told to."""
    with RedisServer(tmp_path / "redis", "--save", "") as server:
        yield server


@pytest.fixture
def admin(kafka_servers):
    with closing(KafkaAdminClient(bootstrap_servers=kafka_servers)) as client:
        yield client


def _deployment(name, params):
    def deployment(request, tmp_path, name):
        with Deployment(tmp_path, name, backend_tables(getattr(request, "param", params[0]), request)) as one:
            yield one

    return pytest.fixture(deployment, name=name, params=params if len(params) > 1 else None)


anywhere = _deployment("anywhere", BACKENDS)
both = _deployment("both", ["embedded", "confluent"])
on_kafka = _deployment("on_kafka", ["confluent"])
embedded = _deployment("embedded", ["embedded"])
