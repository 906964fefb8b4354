"""TLS, SASL and native properties, with both drivers against a real broker."""

import logging
from contextlib import suppress

import pytest
from kafka.admin import ACL, ACLOperation, ACLPermissionType, KafkaAdminClient, ResourcePattern, ResourceType

from streamnb.broker import open_broker
from streamnb.config.kafka import KafkaConfig
from streamnb.config.section import Secret
from streamnb.errors import ConfigError, DeniedError, LoginError, UnavailableError
from tests.servers.certificates import make_certificates
from tests.servers.process import HOST, free_port
from tests.waiting import wait_for

from .readers import Reader, on_kafka

pytestmark = on_kafka


@pytest.fixture
def log_in(secure_kafka, driver, tmp_path, closing, caplog, capfd):
    caplog.set_level(logging.DEBUG)

    def connect(protocol, **changes):
        settings = {"servers": secure_kafka.listeners[protocol], "driver": driver, "partitions": 1}
        settings |= {"ca_file": str(secure_kafka.certificates.ca)} if "SSL" in protocol else {"tls": False}
        if "SASL" in protocol:
            settings |= {"username": secure_kafka.user, "password": Secret(secure_kafka.password)}
        return closing(open_broker(KafkaConfig(**settings | changes), tmp_path))

    yield connect
    records = [record for record in caplog.get_records("call") if record.name.startswith("streamnb")]
    assert not [record for record in records if record.levelno > logging.DEBUG]
    assert not [one for one in caplog.get_records("call") if secure_kafka.password in one.getMessage()]
    assert capfd.readouterr().err == ""


def assert_works(broker, name, closing):
    broker.create_topic(name)
    closing(broker.producer()).send(name, [b"x"])
    assert closing(Reader(broker.consumer(name, name))).read(1)[0].value == b"x"


@pytest.mark.parametrize(
    ("protocol", "sasl"),
    [("SASL_SSL", "plain"), ("SASL_PLAINTEXT", "scram-sha-256"), ("SASL_SSL", "scram-sha-512")],
)
def test_sasl(log_in, secure_kafka, tmp_path, name, closing, protocol, sasl):
    file = tmp_path / "password"
    file.write_bytes(f"\ufeff{secure_kafka.password}\r\n".encode())
    assert_works(log_in(protocol, sasl=sasl, password=None, password_file=str(file)), name, closing)


def test_a_client_certificate_is_presented(log_in, secure_kafka, name, closing):
    certificates = secure_kafka.certificates
    client = log_in(
        "SSL", cert_file=str(certificates.client_certificate), key_file=str(certificates.client_key)
    )
    assert_works(client, name, closing)
    # The same authority signed this one, but its owner has no rights.
    nobody = log_in(
        "SSL", cert_file=str(certificates.server_certificate), key_file=str(certificates.server_key)
    )
    with pytest.raises(DeniedError):
        nobody.topic(name)


@pytest.mark.parametrize("sasl", ["plain", "scram-sha-256"])
def test_a_wrong_password_is_named_and_not_shown(log_in, secure_kafka, name, sasl):
    with pytest.raises(DeniedError, match=f"{secure_kafka.listeners['SASL_SSL']}.*password") as denial:
        log_in("SASL_SSL", sasl=sasl, password=Secret(f"{secure_kafka.password}!")).topic(name)
    assert secure_kafka.password not in str(denial.value)
    assert "\n" not in str(denial.value)


def test_the_programs_own_kafka_logging_is_neither_changed_nor_needed(log_in, secure_kafka, name, caplog):
    assert log_in("SASL_SSL").topic(name) is None
    KafkaAdminClient(bootstrap_servers=secure_kafka.servers, client_id="the-program").close()
    requests = [one.getMessage() for one in caplog.records if one.name == "kafka.protocol.parser"]
    assert any("the-program" in request for request in requests)
    caplog.set_level(logging.CRITICAL, "kafka")
    with pytest.raises(LoginError, match="password"):
        log_in("SASL_SSL", password=Secret("wrong")).topic(name)


def test_an_untrusted_server_is_refused(log_in, tmp_path, name):
    with pytest.raises(DeniedError, match="certificate verify failed"):
        log_in("SSL", ca_file=str(make_certificates(tmp_path / "other").ca)).topic(name)


def test_an_unreadable_file_is_named(log_in, secure_kafka, tmp_path):
    missing = str(tmp_path / "missing")
    certificate = str(secure_kafka.certificates.client_certificate)
    for changes in (
        {"ca_file": missing},
        {"cert_file": certificate, "key_file": missing},
        {"password": None, "password_file": missing},
    ):
        with pytest.raises(ConfigError, match=missing):
            log_in("SASL_SSL", **changes)


def test_a_denied_topic_or_group_is_named(log_in, secure_kafka, name, closing):
    log_in("PLAINTEXT").create_topic(name)
    denied = log_in("SASL_PLAINTEXT", username=secure_kafka.denied_user)
    with pytest.raises(DeniedError, match=name):
        denied.topic(name)

    admin = closing(KafkaAdminClient(bootstrap_servers=secure_kafka.servers))
    topic = ResourcePattern(ResourceType.TOPIC, name)
    admin.create_acls(
        [ACL(f"User:{secure_kafka.denied_user}", "*", ACLOperation.READ, ACLPermissionType.ALLOW, topic)]
    )

    def visible():
        with suppress(DeniedError):
            return denied.topic(name)

    wait_for(visible)
    denied.create_topic(name)
    with pytest.raises(DeniedError, match=f"write to topic {name}"):
        closing(denied.producer()).send(name, [b"x"])
    with pytest.raises(DeniedError, match="group private"):
        denied.committed("private", name)
    with pytest.raises(DeniedError, match="group private"):
        closing(Reader(denied.consumer(name, "private"))).read(1)
    closing(log_in("PLAINTEXT").producer()).send(name, [b"x"])
    assert closing(Reader(denied.consumer(name, None))).read(1)[0].value == b"x"


def test_a_server_that_is_not_there_is_named(log_in, name):
    servers = f"{HOST}:{free_port()}"
    with pytest.raises(UnavailableError, match=f"(?i){servers}.*refused"):
        log_in("PLAINTEXT", servers=servers).topic(name)


def test_a_session_timeout_that_the_broker_refuses_is_named(log_in, name, closing):
    broker = log_in("PLAINTEXT", session_timeout="100ms")
    broker.create_topic(name)
    with pytest.raises(ConfigError, match="session_timeout"):
        closing(Reader(broker.consumer(name, name))).read(1)


@pytest.mark.parametrize("key", ["lingering.ms", "linger.ms"])
def test_an_unknown_property_or_a_bad_value_is_refused(log_in, name, key):
    with pytest.raises(ConfigError, match=r"linger|queue.buffering"):
        log_in("PLAINTEXT", properties={key: "soon"}).topic(name)
