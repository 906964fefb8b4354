"""The stores' suite again, on a Cluster, behind a sentinel, and with a URL meant for another program."""

from functools import partial

import pytest

from tests.store.test_conformance import *  # noqa: F403

FOREIGN_OPTIONS = "?protocol=3&decode_responses=True&socket_timeout=0.001&retry_on_timeout=true"


@pytest.fixture(params=["cluster", "sentineled", "foreign options"])
def connect(request, store_at):
    if request.param == "foreign options":
        return partial(store_at, request.getfixturevalue("redis_url") + FOREIGN_OPTIONS)
    return partial(store_at, request.getfixturevalue(request.param).url)
