"""A TCP proxy in front of a test's own Redis, which can lose the reply to a write that succeeded."""

import re
import socket
import socketserver
import threading
from contextlib import suppress
from select import select

from tests.servers.process import HOST

# The script that appends to a log answers with the new entry's position, and nothing else does.
_APPENDED = re.compile(rb"\$\d+\r\n\d+:[0-9a-f]{16}\r\n")


class LossyProxy(socketserver.ThreadingTCPServer):
    daemon_threads = True

    def __init__(self, redis_server):
        super().__init__((HOST, 0), _Relay)
        self.target = HOST, redis_server.port
        self.url = f"redis://{HOST}:{self.server_address[1]}/0"
        self.to_lose = 0
        """How many of the next replies to an append are swapped for a closed connection."""
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Relay(socketserver.BaseRequestHandler):
    def handle(self):
        with suppress(OSError), socket.create_connection(self.server.target) as redis:
            other = {redis: self.request, self.request: redis}
            for end in other:
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while True:
                source = select(other, [], [])[0][0]
                if not (data := source.recv(1 << 20)):
                    return
                if source is redis and self.server.to_lose and _APPENDED.fullmatch(data):
                    self.server.to_lose -= 1
                    return
                other[source].sendall(data)
