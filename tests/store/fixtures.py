"""Redis as a Cluster and behind a sentinel."""

from contextlib import ExitStack, closing

import pytest

from streamnb.config.section import build
from streamnb.config.service import Config
from streamnb.store import open_store

from .servers import Cluster, Sentineled


@pytest.fixture(scope="session")
def cluster(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("cluster")) as servers:
        yield servers


@pytest.fixture(scope="session")
def sentineled(tmp_path_factory):
    with Sentineled(tmp_path_factory.mktemp("sentineled")) as servers:
        yield servers


@pytest.fixture
def store_at(name):
    """Opens this test's model at a URL, with further keys of `[redis]`."""
    with ExitStack() as stack:

        def store_at(url, model=name, **keys):
            config = build(Config, {"model": {"name": model}, "redis": {"url": url, **keys}})
            return stack.enter_context(closing(open_store(config)))

        yield store_at
