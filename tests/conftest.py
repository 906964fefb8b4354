"""Fixtures for real servers, and the settings that make runs repeatable."""

import os
import re
import shutil
import tempfile
import uuid

import pytest
from hypothesis import HealthCheck, settings

from tests.servers import KafkaServer, Unavailable
from tests.servers.installation import SERVICES
from tests.servers.shared import KINDS, SharedServers

settings.register_profile(
    "repeatable", derandomize=True, deadline=None, database=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("repeatable")

pytest_plugins = ["tests.fixtures", "tests.store.fixtures"]

RUN_SERVERS = pytest.StashKey[SharedServers]()
SKIP_PREFIX = "needs a server: "


def pytest_configure(config):
    # A developer's own settings may name a real cluster.
    for variable in [variable for variable in os.environ if variable.startswith("STREAMNB_")]:
        del os.environ[variable]
    if hasattr(config, "workerinput"):
        config.stash[RUN_SERVERS] = SharedServers(config.workerinput["servers"])
        return
    # Whichever xdist worker first needs a server starts it. This process outlives them all, so it stops it.
    servers = config.stash[RUN_SERVERS] = SharedServers(tempfile.mkdtemp(prefix="streamnb-servers-"))

    def clean_up():
        for kind in KINDS:
            servers.stop(kind)
        shutil.rmtree(servers.folder)

    config.add_cleanup(clean_up)


@pytest.hookimpl(optionalhook=True)
def pytest_configure_node(node):
    node.workerinput["servers"] = str(node.config.stash[RUN_SERVERS].folder)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    """Skip any test or fixture that asks for a server that cannot be had, except in CI."""
    report = yield
    in_ci = os.environ.get("CI", "").lower() in ("true", "1")
    if call.excinfo and call.excinfo.errisinstance(Unavailable) and not in_ci:
        report.outcome = "skipped"
        report.longrepr = (str(item.path), item.location[1] + 1, f"{SKIP_PREFIX}{call.excinfo.value}")
    return report


def pytest_terminal_summary(terminalreporter):
    reasons = [str(report.longrepr[-1]) for report in terminalreporter.stats.get("skipped", [])]
    remedies = [reason.removeprefix(SKIP_PREFIX) for reason in reasons if reason.startswith(SKIP_PREFIX)]
    if remedies:
        advice = " and ".join(sorted(set(remedies)))
        terminalreporter.line(f"To run the {len(remedies)} skipped server tests, {advice}.", yellow=True)


def _address(config, kind):
    return SharedServers(SERVICES).address(kind) or config.stash[RUN_SERVERS].start(kind)


@pytest.fixture(scope="session")
def kafka_servers(pytestconfig):
    """A shared Kafka: `make up`'s if it is running. A test that stops its broker starts its own."""
    return _address(pytestconfig, "kafka")


@pytest.fixture(scope="session")
def redis_url(pytestconfig):
    """A shared Redis: `make up`'s if it is running. A test that flushes or stops Redis starts its own."""
    return _address(pytestconfig, "redis")


@pytest.fixture(scope="session")
def secure_kafka(tmp_path_factory):
    with KafkaServer(tmp_path_factory.mktemp("secure-kafka"), secure=True) as server:
        yield server


@pytest.fixture
def name(request):
    """A model or topic name that no other test or run uses."""
    test = re.sub(r"[^a-z0-9]+", "-", request.node.name.lower().removeprefix("test_"))
    return f"{test[:24].strip('-')}-{uuid.uuid4().hex[:10]}"
