"""A connection to the one Redis server that holds a model just now, and what its errors mean.

A model's keys share a Cluster slot, so a Cluster needs no routing table: any node names the slot's owner.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, TypeVar

import redis
from redis import exceptions

from ...config.redis import Node, RedisConfig, RedisUrl
from ...errors import ConfigError, DeniedError, LoginError, StreamnbError, UnavailableError
from ..protocol import FullError
from . import options

T = TypeVar("T")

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
        transport = options.transport(config, url)
        credentials = options.credentials(config, url)
        self._options: dict[str, Any] = transport | credentials | {"db": url.db}
        self._clients: dict[Node, Any] = {}
        self._nodes = list(url.nodes)
        """Where to look for the model, likeliest first."""
        self._current: Node | None = None
        nodes = ",".join(map(_name, url.nodes))
        self.address = f"Redis at {nodes}" + (f"/{url.db}" if url.db else "")
        self._sentinels = None
        if url.service:
            self.address = f"Redis {url.service} behind the sentinels at {nodes}"
            own = options.credentials(config, url, "sentinel_")
            self._sentinels = _Sentinels(url.nodes, transport, [own] if own else [{}, credentials])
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


def _name(node: Node) -> str:
    host, port = node
    return host if not port else f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
