"""The `[redis]` table, and the URL in it.

No error quotes any part of the URL: in a malformed one, any part may be a piece of the password.
"""

import re
from dataclasses import dataclass, field
from urllib.parse import unquote

from .section import Secret, Section, suggest

Node = tuple[str, int]

_FORMS = (
    "redis://host:6379/0, rediss:// for TLS, redis://one:7000,two:7000 for a Cluster, "
    "or redis+sentinel://one:26379,two:26379/service"
)
_ENCODE = "In a password, write / ? # @ & % as %2F %3F %23 %40 %26 %25, or use STREAMNB_REDIS_PASSWORD."
_URL = re.compile(
    r"(?i:(?P<scheme>rediss?(?:\+sentinel|\+cluster)?|unix))://"
    r"(?:(?P<username>[^:/?#]*)(?::(?P<password>[^/?#]*))?@)?"
    r"(?P<nodes>[^/?#@]*)(?P<path>[^?#@]*)(?:\?(?P<query>[^#@]*))?"
)
_NODE = re.compile(r"(?:\[(?P<ipv6>[\da-fA-F:.]+)\]|(?P<host>[\w.-]+))(?::(?P<port>[0-9]{1,5}))?")
_SECONDS = re.compile(r"[0-9]{1,6}(\.[0-9]*)?")

_OPTIONS = (
    "db username password sentinel_username sentinel_password client_name socket_timeout "
    "socket_connect_timeout ssl_ca_certs ssl_certfile ssl_keyfile ssl_password ssl_cert_reqs "
    "ssl_check_hostname"
)
# A URL is often shared with other programs. Obeyed, these would change the replies' types or repeat writes.
_IGNORED_OPTIONS = (
    "protocol decode_responses legacy_responses encoding encoding_errors retry_on_timeout retry_on_error "
    "health_check_interval max_connections timeout socket_keepalive"
)


@dataclass(frozen=True)
class RedisUrl:
    nodes: list[Node]
    """The server, some nodes of a Cluster, or the sentinels. A Unix socket is its path with port 0."""
    tls: bool
    service: str | None
    """The name under which the sentinels know the primary."""
    db: int
    options: dict[str, str] = field(repr=False)
    """With the user name and the password, wherever the URL had them."""

    @staticmethod
    def parse(url: Secret) -> "RedisUrl":
        if not (parts := _URL.fullmatch(url.reveal().strip())):
            raise ValueError(f"url must look like {_FORMS}. {_ENCODE}")
        scheme, path, service = parts["scheme"].lower(), unquote(parts["path"]), None
        options = _options(parts["query"] or "")
        options |= {name: unquote(parts[name]) for name in ("username", "password") if parts[name]}
        if scheme == "unix":
            nodes, path = [(path, 0)], ""
        elif scheme.endswith("sentinel"):
            nodes = [_node(text, 26379) for text in parts["nodes"].split(",")]
            service, _, path = path.strip("/").partition("/")
            if not service:
                raise ValueError("url names no service. Write redis+sentinel://host:26379/service")
        else:
            nodes = [_node(text, 6379) for text in parts["nodes"].split(",")]
        db = options.pop("db", path.strip("/")) or "0"
        if not re.fullmatch(r"[0-9]{1,9}", db):
            raise ValueError(f"url's database is not a number. {_ENCODE}")
        return RedisUrl(nodes, scheme.startswith("rediss"), service, int(db), options)


def _node(text: str, default_port: int) -> Node:
    if not (parts := _NODE.fullmatch(text.strip())) or not 0 < int(parts["port"] or default_port) < 65536:
        raise ValueError(f"url has no valid host and port. It must look like {_FORMS}. {_ENCODE}")
    return parts["ipv6"] or parts["host"], int(parts["port"] or default_port)


def _options(query: str) -> dict[str, str]:
    options = {}
    for number, (name, _, value) in enumerate((item.partition("=") for item in query.split("&")), 1):
        if name.endswith("_timeout") and name in _OPTIONS.split() and not _SECONDS.fullmatch(value):
            raise ValueError(f"url's option number {number} is not a number of seconds")
        if name in _OPTIONS.split():
            options[name] = unquote(value)
        elif name and name not in _IGNORED_OPTIONS.split():
            raise ValueError(f"url's option number {number} is unknown. {suggest(name, _OPTIONS.split())}")
    return options


class RedisConfig(Section, frozen=True):
    """A key here beats the same setting in the URL."""

    url: Secret | None = None
    username: str | None = None
    password: Secret | None = None
    password_file: str | None = None
    sentinel_username: str | None = None
    sentinel_password: Secret | None = None
    sentinel_password_file: str | None = None
    ca_file: str | None = None
    cert_file: str | None = None
    key_file: str | None = None
    key_password: Secret | None = None

    def __post_init__(self) -> None:
        if self.key_file and not self.cert_file:
            raise ValueError("key_file needs cert_file")
        if not self.url:
            return
        url = RedisUrl.parse(self.url)
        has_files = self.ca_file or self.cert_file or {"ssl_ca_certs", "ssl_certfile"} & url.options.keys()
        if has_files and not url.tls:
            raise ValueError("the certificate files would not be used. Begin the url with rediss for TLS.")
