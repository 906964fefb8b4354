import pytest

from tests.deployment import BACKENDS, Deployment, backend_tables


@pytest.fixture(params=BACKENDS)
def anywhere(request, tmp_path, name):
    with Deployment(tmp_path, name, backend_tables(request.param, request)) as deployment:
        yield deployment


@pytest.fixture
def on_kafka(request, tmp_path, name):
    with Deployment(tmp_path, name, backend_tables("confluent", request)) as deployment:
        yield deployment


@pytest.fixture
def embedded(request, tmp_path, name):
    with Deployment(tmp_path, name, backend_tables("embedded", request)) as deployment:
        yield deployment
