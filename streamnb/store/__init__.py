"""Where a model's counts and offsets are kept: Redis, or the embedded file."""

from pathlib import Path

from ..config.service import Config
from .protocol import Store


def open_store(config: Config) -> Store:
    if config.redis.url:
        from .redis.store import RedisStore

        return RedisStore(config.redis, config.model.name)
    from .embedded import EmbeddedStore

    return EmbeddedStore(Path(config.home), config.model.name)
