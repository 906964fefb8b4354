"""The `[redis]` table as redis-py's arguments."""

from typing import Any

from redis.backoff import NoBackoff
from redis.retry import Retry

from ...config.credentials import password, require_certificates
from ...config.redis import RedisConfig, RedisUrl

SHORTEST_TIMEOUT_S = 10.0


def transport(config: RedisConfig, url: RedisUrl) -> dict[str, Any]:
    """What the servers and the sentinels have in common. Raises ConfigError."""
    given = _revealed(url)
    options = {
        # A worker has to know of every write whose outcome is unclear, so the client retries nothing.
        "retry": Retry(NoBackoff(), 0),
        "protocol": 2,
        "socket_timeout": max(float(given.get("socket_timeout", 0)), SHORTEST_TIMEOUT_S),
        "socket_connect_timeout": float(given.get("socket_connect_timeout", 0)) or 3,
        "client_name": given.get("client_name"),
    }
    return options | _tls(config, given) if url.tls else options


def credentials(config: RedisConfig, url: RedisUrl, prefix: str = "") -> dict[str, Any]:
    """The servers' user name and password or, with the prefix "sentinel_", the sentinels'."""
    given = _revealed(url)
    username = getattr(config, f"{prefix}username") or given.get(f"{prefix}username")
    secret = password(config, "redis", f"{prefix}password") or given.get(f"{prefix}password")
    # A user that needs no password still has to send one.
    return {"username": username, "password": secret or ""} if username or secret else {}


def _revealed(url: RedisUrl) -> dict[str, str]:
    return {name: value.reveal() for name, value in url.options.items()}


def _tls(config: RedisConfig, given: dict[str, str]) -> dict[str, Any]:
    authority = config.ca_file or given.get("ssl_ca_certs")
    certificate = config.cert_file or given.get("ssl_certfile")
    key = config.key_file or given.get("ssl_keyfile")
    key_password = (config.key_password and config.key_password.reveal()) or given.get("ssl_password", "")
    require_certificates("redis", authority, certificate, key, key_password)
    verifies = given.get("ssl_cert_reqs", "").lower() not in ("none", "cert_none")
    checks_name = given.get("ssl_check_hostname", "").lower() not in ("false", "no", "0")
    return {
        "ssl": True,
        "ssl_ca_certs": authority,
        "ssl_certfile": certificate,
        "ssl_keyfile": key,
        "ssl_password": key_password,
        "ssl_cert_reqs": "required" if verifies else "none",
        "ssl_check_hostname": verifies and checks_name,
    }
