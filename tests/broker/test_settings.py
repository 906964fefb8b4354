"""The `[kafka]` table, and the choice of driver."""

import subprocess
import sys
import tomllib

import msgspec
import pytest

from streamnb.config.kafka import KafkaConfig
from streamnb.config.section import build
from streamnb.errors import ConfigError


def parse(text):
    return build(KafkaConfig, tomllib.loads(text), "kafka")


def test_properties_are_flattened_and_masked():
    config = parse(
        'username = "u"\npassword = "hunter2"\n[properties]\nlinger.ms = 5\n"a.b" = true\nc = "hunter3"'
    )
    for same in (config, msgspec.structs.replace(config, partitions=1)):
        revealed = {name: value.reveal() for name, value in same.properties.items()}
        assert revealed == {"linger.ms": "5", "a.b": "true", "c": "hunter3"}
    assert "hunter" not in repr(config)


@pytest.mark.parametrize(
    ("text", "protocol"),
    [
        ("", "PLAINTEXT"),
        ("tls = true", "SSL"),
        ('ca_file = "ca.pem"', "SSL"),
        ('username = "u"\npassword = "p"', "SASL_SSL"),
        ('username = "u"\npassword = "p"\ntls = false', "SASL_PLAINTEXT"),
    ],
)
def test_a_password_is_encrypted_unless_told_otherwise(text, protocol):
    assert parse(text).security_protocol == protocol


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ("properties.enable.auto.commit = true", "enable.auto.commit"),
        ('properties.auto_offset_reset = "latest"', "auto_offset_reset"),
        ('properties."isolation.level" = "read_uncommitted"', "aborted"),
        ("properties.topic.request.required.acks = 0", "lost"),
        ('properties.group.id = "g"', "groups"),
        ("properties.debug = []", "string"),
        ('servers = "kafka://host:9092"', "host:9092"),
        ('servers = "u:hunter2@host:9092"', "credentials"),
        ('session_timeout = "soon"', "duration"),
        ('username = "u"', "needs a password"),
        ('password = "hunter2"', "needs a username"),
        ('cert_file = "c.pem"', "key_file"),
        ('tls = false\nca_file = "ca.pem"', "would not be used"),
    ],
)
def test_a_wrong_setting_is_named(text, named):
    with pytest.raises(ConfigError, match=named) as refusal:
        parse(text)
    assert "hunter2" not in str(refusal.value)


@pytest.mark.parametrize(
    ("servers", "hidden", "imported"),
    [(None, "", ""), ("unused:1", "", "confluent_kafka"), ("unused:1", "confluent_kafka", "kafka")],
)
def test_only_the_driver_in_use_is_imported(tmp_path, servers, hidden, imported):
    program = f"""
import pathlib, sys
from streamnb.broker import open_broker
from streamnb.config.kafka import KafkaConfig
sys.modules[{hidden!r}] = None
open_broker(KafkaConfig({servers!r}), pathlib.Path({str(tmp_path)!r}))
print(*filter(sys.modules.get, ["kafka", "confluent_kafka"]))
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == imported
