"""Where settings come from. Flags beat environment variables, which beat the file."""

import os
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from ..errors import ConfigError
from .model import Settings
from .section import build
from .service import Config

FILE_NAME = "streamnb.toml"

VARIABLES = {
    "STREAMNB_MODEL": "model.name",
    "STREAMNB_HOME": "home",
    "STREAMNB_KAFKA": "kafka.servers",
    "STREAMNB_KAFKA_USERNAME": "kafka.username",
    "STREAMNB_KAFKA_PASSWORD": "kafka.password",
    "STREAMNB_REDIS": "redis.url",
    "STREAMNB_REDIS_USERNAME": "redis.username",
    "STREAMNB_REDIS_PASSWORD": "redis.password",
    "STREAMNB_SCHEMA_REGISTRY": "messages.registry",
    "STREAMNB_SCHEMA_REGISTRY_USERNAME": "messages.username",
    "STREAMNB_SCHEMA_REGISTRY_PASSWORD": "messages.password",
    "STREAMNB_METRICS_HOST": "metrics.host",
    "STREAMNB_METRICS_PORT": "metrics.port",
    "STREAMNB_TOKEN": "web.token",
}


def load(
    path: str | Path | None = None, flags: Mapping[str, Any] = {}, environment: Mapping[str, str] = os.environ
) -> Config:
    """`flags` maps dotted keys to values, where None means not given. Raises ConfigError."""
    named = path or environment.get("STREAMNB_CONFIG")
    file = Path(named or FILE_NAME)
    tables = _read(file) if named or file.exists() else {}
    overrides = {
        key: environment[variable] for variable, key in VARIABLES.items() if environment.get(variable)
    }
    for key, value in (overrides | {key: value for key, value in flags.items() if value is not None}).items():
        *parents, last = key.split(".")
        table = tables.setdefault(parents[0], {}) if parents else tables
        if isinstance(table, dict):
            table[last] = int(value) if last == "port" and str(value).isdecimal() else value
    try:
        config = build(Config, tables)
    except ConfigError as error:
        raise ConfigError(f"{file}: {error}" if file.exists() else error) from None
    return replace(
        config, _written={name: tables[name] for name in Settings.__struct_fields__ if name in tables}
    )


def _read(file: Path) -> dict[str, Any]:
    try:
        tables = tomllib.loads(file.read_text("utf-8-sig"))
    except OSError as error:
        raise ConfigError(f"{file}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise ConfigError(f"{file} is not UTF-8. Save it in that encoding.") from None
    except tomllib.TOMLDecodeError as error:
        raise ConfigError(f"{file} is not valid TOML: {error}") from None
    # A path in the file is relative to the file, wherever the command is run.
    for table in [tables, *map(tables.get, ("kafka", "redis", "messages", "web"))]:
        for key, value in table.items() if isinstance(table, dict) else ():
            if isinstance(value, str) and (key.endswith("_file") or key == "home"):
                table[key] = str(file.parent / os.path.expanduser(value))  # type: ignore[index]
    return tables
