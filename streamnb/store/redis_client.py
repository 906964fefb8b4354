"""A connection to Redis, and what its errors mean."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from urllib.parse import urlsplit

import redis
from redis import exceptions
from redis.backoff import NoBackoff
from redis.retry import Retry

from ..config.redis import RedisConfig
from ..errors import ConfigError, DeniedError, StreamnbError, UnavailableError
from .protocol import FullError

_PASSING_STATES = ("BUSY", "CLUSTERDOWN", "MASTERDOWN", "MISCONF", "NOREPLICAS", "TRYAGAIN", "UNBLOCKED")


def connect(config: RedisConfig) -> tuple[Any, str]:
    """A client, and its address for people."""
    url = config.url.reveal() if config.url else ""
    try:
        # A worker has to know of every write whose outcome is unclear, so the client retries nothing.
        client = redis.Redis.from_url(
            url, retry=Retry(NoBackoff(), 0), socket_timeout=10, socket_connect_timeout=3
        )
        parts = urlsplit(url)
    except ValueError:
        raise ConfigError("redis.url must look like redis://host:6379/0") from None
    return client, f"Redis at {parts.netloc.rpartition('@')[2]}{parts.path}"


@contextmanager
def translated(address: str) -> Iterator[None]:
    try:
        yield
    except (exceptions.AuthenticationError, exceptions.NoPermissionError) as error:
        raise DeniedError(f"{address}: {error}") from None
    except exceptions.OutOfMemoryError:
        raise FullError(f"{address} has reached its maxmemory") from None
    except (exceptions.ConnectionError, exceptions.TimeoutError, exceptions.ReadOnlyError, OSError) as error:
        raise UnavailableError(f"{address}: {error}") from None
    except exceptions.RedisError as error:
        kind = UnavailableError if str(error).startswith(_PASSING_STATES) else StreamnbError
        raise kind(f"{address}: {error}") from None
