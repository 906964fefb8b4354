"""A connection to the one Redis server that holds a model just now, and what its errors mean.

A model's keys share a Cluster slot, so a Cluster needs no routing table: any node names the slot's owner.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, TypeVar

import redis
from redis import exceptions
from redis.backoff import NoBackoff
from redis.retry import Retry

from ...config.credentials import password, require_certificates
from ...config.redis import Node, RedisConfig, RedisUrl
from ...errors import ConfigError, DeniedError, LoginError, StreamnbError, UnavailableError
from ..protocol import FullError

T = TypeVar("T")

SHORTEST_TIMEOUT_S = 10.0
_MOST_REDIRECTS = 5
_AWAY = (exceptions.ConnectionError, exceptions.TimeoutError, OSError)
_PASSING = (
    exceptions.ReadOnlyError,
    exceptions.ClusterDownError,
    exceptions.NoScriptError,
    exceptions.InvalidResponse,
)
_PASSING_STATES = ("BUSY", "MISCONF", "NOREPLICAS", "UNBLOCKED")
_DENIALS = ("DENIED", "ACL failure in script", "The user executing the script")


class RedisClient:
    """Connects when first used. Threads may share it."""

    def __init__(self, config: RedisConfig) -> None:
        assert config.url
        url = self._url = RedisUrl.parse(config.url)
        transport, login = _transport(config, url), credentials(config, url)
        self._options: dict[str, Any] = transport | login | {"db": url.db}
        self._clients: dict[Node, Any] = {}
        self._nodes = list(url.nodes)
        """Where to look for the model, likeliest first."""
        self._current: Node | None = None
        nodes = ",".join(map(_name, url.nodes))
        self.address = f"Redis at {nodes}" + (f"/{url.db}" if url.db else "")
        self._sentinels = None
        if url.service:
            self.address = f"Redis {url.service} behind the sentinels at {nodes}"
            own = credentials(config, url, "sentinel_")
            self._sentinels = _Sentinels(url.nodes, transport, [own] if own else [{}, login])
            self._primary = self._sentinels.master_for(url.service, **self._options)

    def call(self, command: Callable[[Any], T]) -> T:
        """Run a command on a client. It is repeated only after a redirect, which means that it did not run."""
        with self._translated():
            if self._sentinels:
                return command(self._primary)
            node = self._current or self._find()
            for _ in range(_MOST_REDIRECTS):
                try:
                    return command(self._client(node))
                except exceptions.MovedError as moved:
                    # A node that does not know its peers' addresses gives only the port.
                    node = self._current = (moved.host or node[0], moved.port)
                    self._learn_peers(node)
            raise exceptions.TryAgainError

    def close(self) -> None:
        for client in [self._primary, *self._sentinels.sentinels] if self._sentinels else []:
            client.close()
        for client in list(self._clients.values()):
            client.close()

    def _client(self, node: Node) -> Any:
        if node not in self._clients:
            host, port = node
            place: dict[str, Any] = {"host": host, "port": port} if port else {"unix_socket_path": host}
            self._clients[node] = redis.Redis(**place, **self._options)
        return self._clients[node]

    def _find(self) -> Node:
        """The first node that answers."""
        *others, last = self._nodes
        for node in others:
            with suppress(*_AWAY):
                return self._learn_peers(node)
        return self._learn_peers(last)

    def _learn_peers(self, node: Node) -> Node:
        """Settle on a node and, if it is in a Cluster, note the other nodes, to ask if this one fails."""
        client, peers = self._client(node), []
        with suppress(exceptions.ResponseError):
            for _, _, *servers in client.execute_command("CLUSTER", "SLOTS"):
                peers += [((host or b"").decode() or node[0], port) for host, port, *_ in servers]
        if peers:
            self._nodes = list(dict.fromkeys([node, *peers, *self._url.nodes]))
        self._current = node
        return node

    def _look_again(self) -> None:
        """After an outage the model may be elsewhere, even if only a name in DNS has moved."""
        failed, self._current = self._current, None
        self._nodes = sorted(self._nodes, key=lambda node: node == failed)
        if client := self._primary if self._sentinels else failed and self._clients.get(failed):
            client.connection_pool.disconnect(inuse_connections=False)

    @contextmanager
    def _translated(self) -> Iterator[None]:
        try:
            yield
        except exceptions.OutOfMemoryError:
            raise FullError(f"{self.address} has reached its maxmemory") from None
        except (exceptions.AskError, exceptions.TryAgainError):
            # Half of the keys may be on either node, so nothing can be read or written as a whole.
            raise UnavailableError(f"{self.address} is moving the model's slot to another node") from None
        except (exceptions.RedisError, OSError) as error:
            # Redis quotes the arguments of a command that it does not know, even if that is AUTH.
            cause = str(error).partition(", with args beginning")[0]
            message = f"{self.address}: {cause}"
            if cause.startswith(("SELECT is not allowed", "DB index is out of range")):
                raise ConfigError(f"{message}. End the URL in /0: a Cluster has only database 0.") from None
            if isinstance(error, exceptions.AuthenticationError):
                remedy = "Check STREAMNB_REDIS_USERNAME and STREAMNB_REDIS_PASSWORD."
                raise LoginError(message, remedy=remedy) from None
            if isinstance(error, exceptions.NoPermissionError) or cause.startswith(_DENIALS):
                raise DeniedError(message) from None
            if isinstance(error, _AWAY + _PASSING) or cause.startswith(_PASSING_STATES):
                self._look_again()
                raise UnavailableError(message) from None
            raise StreamnbError(message) from None


class _Sentinels(redis.Sentinel):
    """Asked for the primary at every new connection. Tells a refusal and a wrong name from an outage."""

    def __init__(self, nodes: list[Node], transport: dict[str, Any], logins: list[dict[str, Any]]) -> None:
        super().__init__([])
        # Unless they have their own, sentinels want either no password or the primary's.
        self.sentinels: list[Any] = [
            redis.Redis(host=host, port=port, **transport, **login)
            for host, port in nodes
            for login in logins
        ]

    def discover_master(self, service_name: str) -> Node:
        failures: list[Exception] = []
        for sentinel in self.sentinels:
            try:
                found = sentinel.execute_command("SENTINEL", "GET-MASTER-ADDR-BY-NAME", service_name)
            except (exceptions.AuthenticationError, exceptions.NoPermissionError):
                refusal = "a sentinel refused the credentials. Set redis.sentinel_password."
                failures.append(exceptions.NoPermissionError(refusal))
            except exceptions.RedisError as error:
                failures.insert(0, error)
            else:
                if found:
                    self.sentinels = sorted(self.sentinels, key=lambda other: other is not sentinel)
                    return found[0].decode(), int(found[1])
                failures.insert(0, exceptions.ConnectionError("a sentinel knows no service of that name"))
        raise failures[0]


def credentials(config: RedisConfig, url: RedisUrl, prefix: str = "") -> dict[str, Any]:
    """The servers' user name and password or, with the prefix "sentinel_", the sentinels'."""
    username = getattr(config, f"{prefix}username") or url.options.get(f"{prefix}username")
    secret = password(config, "redis", f"{prefix}password") or url.options.get(f"{prefix}password")
    # A user that needs no password still has to send one.
    return {"username": username, "password": secret or ""} if username or secret else {}


def _transport(config: RedisConfig, url: RedisUrl) -> dict[str, Any]:
    """The arguments of redis-py that the servers and the sentinels have in common. Raises ConfigError."""
    given = url.options
    options = {
        # A worker has to know of every write whose outcome is unclear, so the client retries nothing.
        "retry": Retry(NoBackoff(), 0),
        "protocol": 2,
        "socket_timeout": max(float(given.get("socket_timeout", 0)), SHORTEST_TIMEOUT_S),
        "socket_connect_timeout": float(given.get("socket_connect_timeout", 0)) or 3,
        "client_name": given.get("client_name"),
    }
    if not url.tls:
        return options
    certificates: dict[str, Any] = {
        "ssl_ca_certs": config.ca_file or given.get("ssl_ca_certs"),
        "ssl_certfile": config.cert_file or given.get("ssl_certfile"),
        "ssl_keyfile": config.key_file or given.get("ssl_keyfile"),
        "ssl_password": (config.key_password and config.key_password.reveal())
        or given.get("ssl_password", ""),
    }
    require_certificates("redis", *certificates.values())
    verifies = given.get("ssl_cert_reqs", "").lower() not in ("none", "cert_none")
    checks_name = verifies and given.get("ssl_check_hostname", "").lower() not in ("false", "no", "0")
    checks = {"ssl_cert_reqs": "required" if verifies else "none", "ssl_check_hostname": checks_name}
    return options | {"ssl": True} | certificates | checks


def _name(node: Node) -> str:
    host, port = node
    return host if not port else f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
