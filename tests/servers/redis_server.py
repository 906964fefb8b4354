"""A real Redis."""

import socket

import redis

from . import installation
from .process import HOST, Server, free_port


class RedisServer(Server):
    """`extra_args` are redis-server's own: an optional configuration file, then `--name value` pairs."""

    def __init__(self, folder, *extra_args):
        super().__init__(folder)
        self.extra_args = list(extra_args)
        self.port = free_port()
        self.url = f"redis://{HOST}:{self.port}/0"

    def used_memory_bytes(self):
        with redis.Redis(HOST, self.port) as client:
            return client.info("memory")["used_memory"]

    def _prepare(self):
        # `make down` knows its servers by their command lines, which Redis would otherwise rewrite.
        place = ["--bind", HOST, "--port", self.port, "--dir", self.folder, "--set-proc-title", "no"]
        return [installation.redis_server(), *map(str, self.extra_args + place)]

    def _is_ready(self):
        try:
            with socket.create_connection((HOST, self.port), timeout=5) as connection:
                connection.sendall(b"PING\r\n")
                return connection.recv(64).startswith((b"+PONG", b"-NOAUTH"))
        except OSError:
            return False
