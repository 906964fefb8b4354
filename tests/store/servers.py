"""Real Redis in the shapes that people run: behind a sentinel, as a Cluster, and with TLS.

Each is a context manager with a `url` for STREAMNB_REDIS. `extra_args` go to every data server.
"""

from contextlib import ExitStack
from pathlib import Path

import redis
from redis.backoff import NoBackoff
from redis.crc import key_slot
from redis.retry import Retry

from tests.servers import RedisServer, free_port
from tests.servers.process import HOST
from tests.waiting import wait_for

QUICK_SYNC = ("--repl-ping-replica-period", "1", "--repl-diskless-sync-delay", "0", "--save", "")


def ask(server, *command, **login):
    """Run one command on one server, and return the reply as text, lists and numbers."""
    options = {"protocol": 2, "decode_responses": True, "retry": Retry(NoBackoff(), 0)}
    connection = redis.Connection(host=HOST, port=server.port, socket_timeout=30, **options, **login)
    try:
        connection.send_command(*command)
        return connection.read_response()
    finally:
        connection.disconnect()


class _Group:
    def __enter__(self):
        with ExitStack() as stack:
            self._start(stack)
            self._running = stack.pop_all()
        return self

    def __exit__(self, *_):
        self._running.close()


class Sentineled(_Group):
    """A `primary`, its `replica` and one `sentinel`."""

    service = "models"

    def __init__(self, folder, *extra_args, password=None, sentinel_password=None):
        folder = Path(folder)
        self._login, self._sentinel_login = {"password": password}, {"password": sentinel_password}
        arguments = [*extra_args, *QUICK_SYNC]
        arguments += ["--requirepass", password, "--masterauth", password] if password else []
        self.primary, self.replica = (RedisServer(folder / name, *arguments) for name in "ab")
        self.sentinel = RedisServer(folder / "sentinel", folder / "sentinel" / "sentinel.conf", "--sentinel")
        lines = [
            f"sentinel monitor {self.service} {HOST} {self.primary.port} 1",
            f"sentinel down-after-milliseconds {self.service} 2000",
            f"sentinel failover-timeout {self.service} 5000",
        ]
        lines += [f"sentinel auth-pass {self.service} {password}"] if password else []
        lines += [f"requirepass {sentinel_password}"] if sentinel_password else []
        (self.sentinel.folder / "sentinel.conf").write_text("\n".join(lines) + "\n")
        self.url = f"redis+sentinel://{HOST}:{self.sentinel.port}/{self.service}"

    def _start(self, stack):
        stack.enter_context(self.primary)
        stack.enter_context(self.replica)
        self._follow()
        stack.enter_context(self.sentinel)
        # Its usual rounds, ten seconds apart, would make each failover that slow.
        self._ask_sentinel("DEBUG", "INFO-PERIOD", 200, "PING-PERIOD", 200, "PUBLISH-PERIOD", 200)

    def _ask_sentinel(self, *command):
        return ask(self.sentinel, "SENTINEL", *command, **self._sentinel_login)

    def _follow(self):
        ask(self.replica, "REPLICAOF", HOST, self.primary.port, **self._login)
        wait_for(lambda: ask(self.replica, "ROLE", **self._login)[3:4] == ["connected"], 60, "the replica")

    def cut_replication(self):
        """From now on the replica gets nothing, so the next failover loses whatever is written."""
        ask(self.replica, "CONFIG", "SET", "masteruser", "nobody", "masterauth", "wrong", **self._login)
        ask(self.primary, "CLIENT", "KILL", "TYPE", "replica", **self._login)

    def failover(self, kill=False):
        """Swap the two, and return once the old primary follows the new one.

        With `kill` the primary crashes first and is started again afterwards. The sentinel passes over
        a replica that has been cut off for more than twenty seconds.
        """

        def promoted():
            if self._ask_sentinel("GET-MASTER-ADDR-BY-NAME", self.service)[1] == str(self.replica.port):
                return True
            try:
                self._ask_sentinel("FAILOVER", self.service)
            except redis.ResponseError as error:
                assert str(error).startswith(("INPROG", "NOGOODSLAVE")), error
            return False

        wait_for(lambda: self._ask_sentinel("REPLICAS", self.service), 60, "the sentinel to see the replica")
        if kill:
            self.primary.kill()
        wait_for(promoted, 60, "the failover")
        self.primary, self.replica = self.replica, self.primary
        secret = self._login["password"] or ""
        ask(self.primary, "CONFIG", "SET", "masteruser", "", "masterauth", secret, **self._login)
        self.replica.start()
        self._follow()


class Cluster(_Group):
    """Three primaries, in `nodes`. The `url` names only the first."""

    def __init__(self, folder, *extra_args):
        self._bus_ports = {}
        self.nodes = [self._node(Path(folder) / name, extra_args) for name in "abc"]
        self.url = self.nodes[0].url

    def _node(self, folder, extra_args):
        port = free_port()
        cluster = ["--cluster-enabled", "yes", "--cluster-port", port, "--cluster-node-timeout", 3000]
        node = RedisServer(folder, *extra_args, *QUICK_SYNC, *cluster)
        self._bus_ports[node] = port
        return node

    def _start(self, stack):
        for number, node in enumerate(self.nodes):
            stack.enter_context(node)
            ask(node, "CLUSTER", "SET-CONFIG-EPOCH", number + 1)
            ask(node, "CLUSTER", "ADDSLOTSRANGE", 16384 * number // 3, 16384 * (number + 1) // 3 - 1)
            for other in self.nodes[:number]:
                ask(node, "CLUSTER", "MEET", HOST, other.port, self._bus_ports[other])
        self.wait_until_whole()

    def wait_until_whole(self):
        def whole():
            return all("cluster_state:ok" in ask(node, "CLUSTER", "INFO") for node in self.nodes)

        wait_for(whole, 60, "the Cluster")

    def owner(self, model):
        """The node that holds a model's keys."""
        slot = key_slot(model.encode())
        ranges = ask(next(node for node in self.nodes if node.running), "CLUSTER", "SLOTS")
        (port,) = [primary[1] for first, last, primary, *_ in ranges if first <= slot <= last]
        return next(node for node in self.nodes if node.port == port)

    def migrate(self, model, halfway=lambda: None):
        """Move a model's slot to the next node, calling `halfway` once its first key has gone."""
        slot, source = key_slot(model.encode()), self.owner(model)
        target = self.nodes[(self.nodes.index(source) + 1) % 3]
        target_id = ask(target, "CLUSTER", "MYID")
        ask(target, "CLUSTER", "SETSLOT", slot, "IMPORTING", ask(source, "CLUSTER", "MYID"))
        ask(source, "CLUSTER", "SETSLOT", slot, "MIGRATING", target_id)
        moved = 0
        while keys := ask(source, "CLUSTER", "GETKEYSINSLOT", slot, 1):
            ask(source, "MIGRATE", HOST, target.port, keys[0], 0, 30_000)
            if (moved := moved + 1) == 1:
                halfway()
        for node in dict.fromkeys([target, source, *self.nodes]):
            ask(node, "CLUSTER", "SETSLOT", slot, "NODE", target_id)

    def add_replica(self, primary):
        """A fourth node, which takes over when `primary` dies."""
        node = self._running.enter_context(
            self._node(primary.folder.with_name(f"{primary.port}-replica"), ())
        )
        for other in self.nodes:
            ask(node, "CLUSTER", "MEET", HOST, other.port, self._bus_ports[other])
        primary_id, node_id = ask(primary, "CLUSTER", "MYID"), ask(node, "CLUSTER", "MYID")
        wait_for(lambda: primary_id in ask(node, "CLUSTER", "NODES"), 60, "the nodes to meet")
        ask(node, "CLUSTER", "REPLICATE", primary_id)
        wait_for(lambda: ask(node, "ROLE")[3:4] == ["connected"], 60, "the replica")

        def known():
            return all(node_id in str(ask(other, "CLUSTER", "SLOTS")) for other in self.nodes)

        wait_for(known, 60, "the Cluster to know the replica")
        self.nodes.append(node)
        return node


class TlsRedis(RedisServer):
    """Wants a client certificate at `url`. `port` stays plain, for `ask`."""

    def __init__(self, folder, certificates, *extra_args):
        self.tls_port = free_port()
        files = [
            "--tls-cert-file",
            certificates.server_certificate,
            "--tls-key-file",
            certificates.server_key,
        ]
        files += ["--tls-ca-cert-file", certificates.ca]
        super().__init__(folder, *extra_args, "--tls-port", self.tls_port, *files)
        self.url = f"rediss://{HOST}:{self.tls_port}/0"
