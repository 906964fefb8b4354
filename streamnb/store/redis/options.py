"""The `[redis]` table as redis-py's arguments."""

import ssl
from pathlib import Path
from typing import Any

from redis.backoff import NoBackoff
from redis.retry import Retry

from ...config.redis import RedisConfig, RedisUrl
from ...config.section import Secret
from ...errors import ConfigError

SHORTEST_TIMEOUT_S = 10.0


def transport(config: RedisConfig, url: RedisUrl) -> dict[str, Any]:
    """What the servers and the sentinels have in common. Raises ConfigError."""
    given = {name: value.reveal() for name, value in url.options.items()}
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
    username = getattr(config, f"{prefix}username") or _revealed(url.options.get(f"{prefix}username"))
    password = _revealed(getattr(config, f"{prefix}password"))
    if password is None and (file := getattr(config, f"{prefix}password_file")):
        try:
            password = Path(file).read_text("utf-8-sig").rstrip("\r\n")
        except (OSError, UnicodeError) as error:
            cause = error.strerror if isinstance(error, OSError) else "it is not UTF-8 text"
            raise ConfigError(f"redis.{prefix}password_file: cannot read {file}: {cause}") from None
    password = password or _revealed(url.options.get(f"{prefix}password"))
    # A user that needs no password still has to send one.
    return {"username": username, "password": password or ""} if username or password else {}


def _revealed(secret: Secret | None) -> str | None:
    return secret.reveal() if secret else None


def _tls(config: RedisConfig, given: dict[str, str]) -> dict[str, Any]:
    authority = config.ca_file or given.get("ssl_ca_certs")
    certificate = config.cert_file or given.get("ssl_certfile")
    key = config.key_file or given.get("ssl_keyfile")
    # Given None for an encrypted key, OpenSSL would ask at the terminal.
    key_password = _revealed(config.key_password) or given.get("ssl_password", "")
    # Loaded here too, since the client would report a bad file as an outage, without its name.
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    try:
        if authority:
            context.load_verify_locations(authority)
    except OSError as error:
        raise ConfigError(f"redis.ca_file: cannot load {authority} as PEM: {error.strerror}") from None
    try:
        if certificate:
            context.load_cert_chain(certificate, key, key_password)
    except OSError as error:
        raise ConfigError(
            f"redis.cert_file: cannot load {certificate} with the key in {key or certificate}: "
            f"{error.strerror}. Both must be PEM, and an encrypted key needs redis.key_password."
        ) from None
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
