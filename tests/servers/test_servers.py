"""The local servers: what `make down` may stop, and what the secure broker lets in."""

import json
import shutil
import subprocess
import sys
from contextlib import closing

import pytest
from kafka import KafkaAdminClient
from kafka.errors import TopicAuthorizationFailedError

from tests.servers.shared import SharedServers


@pytest.fixture
def shared(tmp_path):
    servers = SharedServers(tmp_path / "services")
    servers.start("redis")
    yield servers
    servers.stop("redis")


def test_a_running_server_is_found_again_until_it_is_stopped(shared):
    address = shared.address("redis")
    assert SharedServers(shared.folder).start("redis") == address
    assert shared.stop("redis")
    assert shared.address("redis") is None


def test_a_copy_of_the_folder_does_not_stop_the_original_server(shared, tmp_path):
    assert not SharedServers(shutil.copytree(shared.folder, tmp_path / "copy")).stop("redis")
    assert shared.address("redis")


def test_a_process_that_reused_the_id_is_left_alone(shared):
    file = shared.folder / "redis.json"
    record = json.loads(file.read_text())
    shared.stop("redis")
    with subprocess.Popen(
        [sys.executable, "-c", "import sys; sys.stdin.read()"], stdin=subprocess.PIPE
    ) as other:
        file.write_text(json.dumps(record | {"pid": other.pid}))
        assert not shared.stop("redis")
    assert other.returncode == 0


def test_the_secure_broker_tells_its_users_apart(secure_kafka, name):
    def create_topic(user):
        admin = KafkaAdminClient(
            bootstrap_servers=secure_kafka.listeners["SASL_SSL"],
            security_protocol="SASL_SSL",
            ssl_cafile=str(secure_kafka.certificates.ca),
            sasl_mechanism="SCRAM-SHA-512",
            sasl_plain_username=user,
            sasl_plain_password=secure_kafka.password,
        )
        with closing(admin):
            admin.create_topics({name: {"num_partitions": 1, "replication_factor": 1}})

    with pytest.raises(TopicAuthorizationFailedError):
        create_topic(secure_kafka.denied_user)
    create_topic(secure_kafka.user)
