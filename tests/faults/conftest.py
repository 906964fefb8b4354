from contextlib import ExitStack, closing
from itertools import count

import pytest
from kafka import KafkaAdminClient

from tests.servers import RedisServer

from .rig import Rig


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
