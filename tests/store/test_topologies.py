"""A store follows its model from server to server, and what lies between is an outage."""

import threading
from contextlib import suppress

import pytest

from streamnb.errors import ConfigError, DeniedError, UnavailableError
from streamnb.journal.commits import Journal
from streamnb.journal.header import DELTAS
from streamnb.store.protocol import Change
from tests.servers import RedisServer, free_port
from tests.store.test_conformance import commit, committed
from tests.waiting import wait_for

from .servers import Cluster, Sentineled, ask


def put(store, value):
    store.apply(Change(put={("t", "k"): value}))


def eventually(action):
    """Wait out an outage as a worker does. Any other error fails the test."""

    def attempt():
        with suppress(UnavailableError):
            return [action()]

    return wait_for(attempt, 60, "the outage to end")[0]


@pytest.mark.parametrize("kill", [False, True])
def test_writes_follow_a_sentinel_failover(sentineled, store_at, name, kill):
    store = store_at(sentineled.url)
    put(store, b"before")
    wait_for(lambda: ask(sentineled.replica, "HGET", f"streamnb:{{{name}}}:t", "k"))
    sentineled.failover(kill)
    assert eventually(lambda: store.table("t")) == {"k": b"before"}
    eventually(lambda: put(store, b"after"))
    assert ask(sentineled.primary, "HGET", f"streamnb:{{{name}}}:t", "k") == "after"


def test_a_failover_can_lose_writes(sentineled, store_at):
    store = store_at(sentineled.url)
    sentineled.cut_replication()
    put(store, b"lost")
    sentineled.failover()
    assert eventually(lambda: store.table("t")) == {}


def test_a_dead_sentinel_or_node_in_the_url_is_passed_over(sentineled, cluster, store_at):
    for url in sentineled.url, cluster.url:
        store = store_at(url.replace("://", f"://127.0.0.1:{free_port()},"))
        put(store, b"v")
        assert store.table("t") == {"k": b"v"}


def test_sentinels_take_the_primarys_password_or_their_own(tmp_path, store_at):
    with Sentineled(tmp_path, password="data-secret", sentinel_password="watch-secret") as servers:
        url = servers.url.replace("://", "://:data-secret@")
        with pytest.raises(DeniedError, match="sentinel_password"):
            store_at(url).verify()
        put(store_at(url + "?sentinel_password=watch-secret"), b"v")
        ask(servers.sentinel, "ACL", "SETUSER", "default", ">data-secret", password="watch-secret")
        assert store_at(url).table("t") == {"k": b"v"}


def test_a_wrong_kind_of_url_is_named(sentineled, cluster, store_at):
    with pytest.raises(ConfigError, match=r"is a sentinel. Write redis\+sentinel://"):
        store_at(sentineled.sentinel.url).verify()
    with pytest.raises(UnavailableError, match=r"Redis other behind .* knows no service"):
        store_at(sentineled.url.replace("/models", "/other")).verify()
    with pytest.raises(ConfigError, match="only database 0"):
        store_at(cluster.url.replace("/0", "/3")).verify()


def test_a_slot_in_migration_is_an_outage_and_never_half_a_model(cluster, store_at, name):
    journal = Journal(store_at(cluster.url))
    journal.adopt(journal.open({}), "topic/1", {0: 0})
    commit(journal, {0: 0}, {0: 1}, b"first")

    def halfway():
        with pytest.raises(UnavailableError, match="moving the model's slot"):
            commit(journal, {0: 1}, {0: 2}, b"refused")

    cluster.migrate(name, halfway)
    commit(journal, {0: 1}, {0: 2}, b"second")
    assert committed(journal.store.entries(DELTAS, 0, 9)) == [b"first", b"second"]


def test_the_settings_verified_are_those_of_the_models_own_node(cluster, store_at, name):
    owner = cluster.owner(name)
    ask(owner, "CONFIG", "SET", "maxmemory-policy", "allkeys-lru")
    try:
        with pytest.raises(ConfigError, match="allkeys-lru"):
            store_at(next(node for node in cluster.nodes if node is not owner).url).verify()
    finally:
        ask(owner, "CONFIG", "SET", "maxmemory-policy", "noeviction")


def test_a_cluster_outlives_the_only_node_in_the_url(tmp_path, store_at, name):
    with Cluster(tmp_path) as cluster:
        owner = cluster.owner(name)
        replica = cluster.add_replica(owner)
        store = store_at(owner.url)
        put(store, b"before")
        owner.kill()
        eventually(lambda: put(store, b"after"))
        assert ask(replica, "HGET", f"streamnb:{{{name}}}:t", "k") == "after"


def test_a_demoted_or_loading_server_is_an_outage_and_forgotten_scripts_are_not(tmp_path, store_at):
    slow_loading = ["--key-load-delay", 2000, "--loading-process-events-interval-bytes", 1024]
    with RedisServer(tmp_path, "--enable-debug-command", "yes", *slow_loading) as server:
        store = store_at(server.url)
        put(store, b"v")
        ask(server, "SCRIPT", "FLUSH")
        put(store, b"w")

        demotion = threading.Timer(0.1, ask, (server, "REPLICAOF", "127.0.0.1", free_port()))
        demotion.start()
        with suppress(UnavailableError):
            store.entries("log", 0, 1, wait_s=1)
        demotion.join()
        with pytest.raises(UnavailableError, match=r"read.?only"):
            put(store, b"refused")
        ask(server, "REPLICAOF", "NO", "ONE")

        ask(server, "DEBUG", "POPULATE", 1000)
        reload = threading.Thread(target=ask, args=(server, "DEBUG", "RELOAD"))
        reload.start()
        with pytest.raises(UnavailableError, match="loading"):
            wait_for(lambda: not store.table("t"))
        reload.join()
        assert store.table("t") == {"k": b"w"}
