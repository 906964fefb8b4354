import pytest

from tests.deployment import Deployment, backend_tables
from tests.faults.conftest import admin, deploy, own_redis
from tests.pipeline.conftest import embedded, on_kafka

__all__ = ["admin", "deploy", "embedded", "on_kafka", "own_redis"]


@pytest.fixture(params=["embedded", "confluent"])
def both(request, tmp_path, name):
    with Deployment(tmp_path, name, backend_tables(request.param, request)) as deployment:
        yield deployment
