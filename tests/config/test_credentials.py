"""Each of the four passwords, as it is handed to its client."""

import pytest

from streamnb.broker.kafka.errors import Reporter
from streamnb.config.load import load
from streamnb.config.redis import RedisUrl
from streamnb.errors import ConfigError
from streamnb.messages.schemas import _RegistryClient
from streamnb.store.redis.client import credentials

SERVERS = """
[kafka]
servers = "127.0.0.1:1"
{kafka}
[redis]
url = "redis+sentinel://:url@127.0.0.1:1/service?sentinel_password=url"
{redis}
[messages]
registry = "http://u:url@127.0.0.1:1"
{messages}
"""


def kafka(config):
    return Reporter(config.kafka, "driver").password


def redis(config):
    return credentials(config.redis, RedisUrl.parse(config.redis.url))["password"]


def sentinel(config):
    return credentials(config.redis, RedisUrl.parse(config.redis.url), "sentinel_")["password"]


def registry(config):
    return _RegistryClient(config.messages)._rest_client.auth[1]


@pytest.mark.parametrize(
    ("table", "key", "variable", "handed_over"),
    [
        ("kafka", "password", "STREAMNB_KAFKA_PASSWORD", kafka),
        ("redis", "password", "STREAMNB_REDIS_PASSWORD", redis),
        ("redis", "sentinel_password", None, sentinel),
        ("messages", "password", "STREAMNB_SCHEMA_REGISTRY_PASSWORD", registry),
    ],
)
def test_the_variable_beats_the_key_then_the_file_then_the_url(tmp_path, table, key, variable, handed_over):
    def password(*lines, **environment):
        tables = dict.fromkeys(["kafka", "redis", "messages"], "") | {
            table: "\n".join(['username = "u"' if lines else "", *lines])
        }
        (tmp_path / "c.toml").write_text(SERVERS.format(**tables))
        return handed_over(load(tmp_path / "c.toml", environment=environment))

    in_key, in_file = f'{key} = "key"', f'{key}_file = "secret"'
    assert password(in_key, in_file) == "key"
    with pytest.raises(ConfigError, match=f"^{table}.{key}_file: cannot read .*secret: No such file"):
        password(in_file)
    (tmp_path / "secret").write_bytes(b"\xff")
    with pytest.raises(ConfigError, match="not UTF-8"):
        password(in_file)
    (tmp_path / "secret").write_bytes("\ufeff fïle \r\n".encode())
    assert password(in_file) == " fïle "
    assert password(in_key, in_file) == "key"
    if variable:
        assert password(in_file, **{variable: "variable"}) == "variable"
        assert password(in_key, in_file, **{variable: "variable"}) == "variable"
    if table != "kafka":
        assert password() == "url"
