"""Who may call: the token, and keeping out other sites that are open in the user's browser."""

import hmac
from ipaddress import IPv4Address, IPv6Address, ip_address
from urllib.parse import urlsplit

from streamnb.config.service import WebConfig
from streamnb.errors import ConfigError
from streamnb.messages.quoting import quoted

from .asgi import Problem, Scope

# These say nothing of the model. Kubernetes calls them with no token, and by an address of its choosing.
_PROBES = ("/healthz", "/readyz")


def _address(host: str) -> IPv4Address | IPv6Address | None:
    try:
        return ip_address(host)
    except ValueError:
        return None


def is_loopback(host: str) -> bool:
    address = _address(host)
    return address.is_loopback if address else host.lower() == "localhost"


def _host_name(authority: bytes) -> str:
    try:
        return urlsplit("//" + authority.decode("latin-1")).hostname or ""
    except ValueError:
        return ""


class Guard:
    """Raises ConfigError for an address that would be open to the network without a token."""

    def __init__(self, config: WebConfig) -> None:
        self._token = config.token.reveal().encode()
        self._local = is_loopback(config.host)
        self._allowed = {name.lower() for name in config.allowed_hosts}
        self._last_good_host: bytes | None = None
        if not self._local and not self._token:
            raise ConfigError(
                f"on {config.host}, anyone who can reach this machine could read and teach the model. "
                "Set STREAMNB_TOKEN to a long random secret, or leave the host at 127.0.0.1."
            )

    def admit(self, scope: Scope) -> None:
        """Raises Problem."""
        headers, path = dict(scope["headers"]), scope["path"]
        if path in _PROBES and not self._local:
            return
        host = headers.get(b"host", b"")
        if host != self._last_good_host:
            self._check_host(_host_name(host))
            self._last_good_host = host
        if (origin := headers.get(b"origin")) is not None:
            authority = origin.partition(b"://")[2]
            # A proxy may put the service's own address in Host, so a listed name counts as well.
            listed = authority.decode("latin-1") in self._allowed
            if not authority or (authority != host and not listed):
                raise Problem(403, f"a page at {quoted(origin.decode('latin-1'))} may not call this service")
        # Images and scripts are fetched without an Origin. A link to the dashboard is harmless.
        elif headers.get(b"sec-fetch-site") in (b"cross-site", b"same-site") and path != "/":
            raise Problem(403, "another site's page may not call this service")
        # The dashboard's own files hold no data, and it is they that ask for the token.
        if self._token and path not in ("/", *_PROBES) and not path.startswith("/static/"):
            scheme, _, token = headers.get(b"authorization", b"").partition(b" ")
            if scheme.lower() != b"bearer" or not hmac.compare_digest(token.strip(), self._token):
                raise Problem(401, 'the token is missing or wrong. Send "Authorization: Bearer TOKEN".')

    def _check_host(self, name: str) -> None:
        """A site can point its own name at this machine, and the browser then takes us for that site."""
        if is_loopback(name) or name in self._allowed:
            return
        # On a network the service goes by names that it cannot know, and it has the token to rely on.
        if not self._local and (not self._allowed or _address(name)):
            return
        raise Problem(403, f"this service is not {quoted(name)}. If it is, add that to web.allowed_hosts.")
