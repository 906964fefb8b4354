"""Opening a port, for the probes and for the web service."""

import errno
import socket

from streamnb.errors import ConfigError


def listen(host: str, ports: list[int], remedy: str) -> socket.socket:
    """Listen on the first of `ports` that is free."""
    port, *others = ports
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family, backlog=2048)
    except OSError as error:
        if others and error.errno == errno.EADDRINUSE:
            return listen(host, others, remedy)
        cause = str(error.strerror).partition(" (while")[0]
        raise ConfigError(f"cannot listen on {host}, port {port}: {cause}", remedy=remedy) from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def url_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
