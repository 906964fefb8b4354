"""TLS, ACL users, and secrets that stay secret."""

import re
import subprocess
import traceback
from pathlib import Path
from urllib.parse import quote

import pytest

from streamnb.config.load import load
from streamnb.errors import ConfigError, DeniedError, UnavailableError
from streamnb.journal.commits import Journal
from streamnb.journal.header import DELTAS
from streamnb.store import open_store
from streamnb.store.protocol import META, Change
from tests.deployment import Deployment
from tests.servers import free_port, make_certificates
from tests.states import texts

from .servers import TlsRedis, ask

AWKWARD = "hun/ter?2#x@y:z&%"
(DOCUMENTED_ACL,) = re.findall(
    r"^ACL SETUSER .*", (Path(__file__).parents[2] / "docs/redis.md").read_text(), re.M
)


@pytest.fixture(scope="module")
def certificates(tmp_path_factory):
    return make_certificates(tmp_path_factory.mktemp("certificates"))


@pytest.fixture(scope="module")
def server(tmp_path_factory, certificates):
    with TlsRedis(tmp_path_factory.mktemp("tls"), certificates) as server:
        yield server


@pytest.fixture
def files(certificates):
    paths = certificates.ca, certificates.client_certificate, certificates.client_key
    return dict(zip(["ca_file", "cert_file", "key_file"], map(str, paths), strict=True))


def add_user(server, name, *changes):
    """The documented user, under the model's name. Returns its URL."""
    ask(server, *DOCUMENTED_ACL.replace(" streamnb ", f" {name} ").replace("tickets", name).split(), *changes)
    return f"redis://{name}:secret@127.0.0.1:{server.port}"


def test_tls_with_a_client_certificate(server, store_at, files):
    store_at(server.url, **files).apply(Change(put={("t", "k"): b"v"}))
    query = "?ssl_ca_certs={ca_file}&ssl_certfile={cert_file}&ssl_keyfile={key_file}".format(**files)
    assert store_at(server.url + query).table("t") == {"k": b"v"}
    with pytest.raises(UnavailableError, match="certificate verify failed"):
        store_at(server.url).verify()
    with pytest.raises(UnavailableError, match=f"Redis at 127.0.0.1:{server.tls_port}"):
        store_at(server.url, ca_file=files["ca_file"]).verify()


def test_an_encrypted_key_and_files_that_cannot_be_used(server, store_at, files, tmp_path):
    locked = files | {"key_file": str(tmp_path / "locked.key")}
    encrypt = ["-in", files["key_file"], "-out", locked["key_file"], "-aes128", "-passout", "pass:sesame"]
    subprocess.run(["openssl", "pkey", *encrypt], check=True)
    assert store_at(server.url, **locked, key_password="sesame").table("t") == {}
    with pytest.raises(ConfigError, match=r"locked\.key.*key_password"):
        store_at(server.url, **locked)
    with pytest.raises(ConfigError, match=r"redis\.ca_file: cannot load nowhere\.pem"):
        store_at(server.url, ca_file="nowhere.pem")
    with pytest.raises(ConfigError, match="would not be used"):
        store_at("redis://127.0.0.1", **files)


def test_the_documented_acl_is_enough_for_the_whole_pipeline(server, files, tmp_path, name):
    add_user(server, name)
    (tmp_path / "password").write_bytes(b"\xef\xbb\xbfsecret\r\n")
    redis = {"url": server.url, "username": name, "password_file": "password", **files}
    with Deployment(tmp_path, name, {"redis": redis, "merger": {"max_log_bytes": 1000}}) as deployment:
        events = texts(200)
        for half in events[:100], events[100:]:
            deployment.send("labeled", [*half, b"junk"])
            deployment.cli("run", "--drain")
        deployment.assert_learned(events)
        assert deployment.backend.journal.header().checkpoint
        assert deployment.backend.journal.store.denied_commands() == []
        shown = deployment.cli("status", "--json")
        assert "secret" not in shown.stdout + shown.stderr + repr(deployment.config)


@pytest.mark.parametrize("command", ["unlink", "hset", "hdel", "xtrim", "hincrby", "xadd", "hget"])
def test_a_user_who_lacks_one_command_writes_nothing(server, store_at, name, command):
    store = store_at(add_user(server, name))
    Journal(store).open({})
    store.apply(Change(put={("old", "k"): b"v", ("t", "gone"): b"v"}, append=(DELTAS, b"first")))

    def everything():
        return [store.table(table) for table in (META, "old", "t")], store.entries(DELTAS, 0, 9)

    before = everything()
    put = {("t", "new"): b"v", ("t", "gone"): None}
    change = Change(drop=["old"], put=put, trim={DELTAS: 1}, append=(DELTAS, b"second"))
    ask(server, "ACL", "SETUSER", name, f"-{command}")
    with pytest.raises(DeniedError, match=command.upper()):
        store.apply(change)
    assert (everything(), store.denied_commands()) == (before, [command.upper()])
    ask(server, "ACL", "SETUSER", name, f"+{command}")
    assert store.apply(change).startswith("2:")


def test_any_password_works_encoded_or_from_the_environment(server, store_at, name):
    url = add_user(server, name, "resetpass", f">{AWKWARD}")
    assert store_at(url.replace(":secret@", f":{quote(AWKWARD, safe='')}@")).table("t") == {}
    environment = {"STREAMNB_REDIS": url, "STREAMNB_REDIS_PASSWORD": AWKWARD, "STREAMNB_MODEL": name}
    store = open_store(load(environment=environment))
    assert store.table("t") == {}
    store.close()
    with pytest.raises(
        DeniedError, match=f"{server.port}: invalid username-password.*STREAMNB_REDIS_PASSWORD"
    ):
        store_at(url).verify()


@pytest.mark.parametrize(
    "url",
    [
        *(f"redis://user:hunter{mark}hunter@PLACE/0" for mark in "/?#@[]:% ,&"),
        "redis://:12345/hunter@PLACE",
        "redis://user:hunter",
        "redis//:hunter@PLACE",
        "user:hunter@PLACE",
        "redis://PLACE,password=hunter",
        "redis://PLACE/hunter",
        "redis://PLACE?password=hunter&hunter=2",
        "redis://PLACE?password=hunter@hunter",
        "redis://PLACE?password=hunter#hunter",
        "redis://PLACE?password=hunter",
        "redis+sentinel://:hunter@PLACE/service?sentinel_password=hunter",
    ],
)
def test_no_error_shows_a_piece_of_the_password(store_at, url):
    with pytest.raises((ConfigError, UnavailableError)) as failure:
        store_at(url.replace("PLACE", f"127.0.0.1:{free_port()}")).verify()
    assert not re.search("hunter|:12345/", "".join(traceback.format_exception(failure.value)))
