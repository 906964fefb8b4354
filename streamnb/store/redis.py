"""The store on Redis: a table is a hash, a log is a stream, and a change is one script."""

import secrets
from collections.abc import Sequence
from importlib.resources import files
from typing import Any

from ..config.redis import RedisConfig
from ..errors import ConfigError, DeniedError
from .protocol import LOG_BYTES, META, Change, Conflict, Entry, FullError, sequence
from .redis_client import connect, translated

_WRITES = ("HSET", "HDEL", "HINCRBY", "XADD", "XTRIM", "UNLINK")


class RedisStore:
    def __init__(self, config: RedisConfig, model: str) -> None:
        self._client, self.address = connect(config)
        # The braces put all of a model's keys in one Cluster slot, so that one script can reach them.
        self._prefix = f"streamnb:{{{model}}}:"
        self._apply = self._script("apply.lua", "")
        # Without this flag the merger could not make room in a full Redis.
        self._apply_even_if_full = self._script("apply.lua", " flags=allow-oom")
        self._lease = self._script("lease.lua", " flags=allow-oom")

    def _script(self, name: str, flags: str) -> Any:
        return self._client.register_script(f"#!lua{flags}\n{files(__package__).joinpath(name).read_text()}")

    def verify(self) -> None:
        try:
            with translated(self.address):
                info = self._client.info()
        except DeniedError:
            # Some users may not ask. Whether they may do anything shows on the first read.
            return
        if int(str(info.get("redis_version", 7)).partition(".")[0]) < 7:
            raise ConfigError(
                f"{self.address} is version {info['redis_version']}, and streamnb needs 7 or later."
            )
        if (policy := info.get("maxmemory_policy", "")).startswith("allkeys"):
            raise ConfigError(
                f"{self.address} may evict the model: maxmemory-policy is {policy}. Set it to noeviction."
            )

    def table(self, table: str) -> dict[str, bytes]:
        with translated(self.address):
            return {key.decode(): value for key, value in self._client.hgetall(self._prefix + table).items()}

    def get(self, table: str, keys: Sequence[str]) -> list[bytes | None]:
        with translated(self.address):
            return list(self._client.hmget(self._prefix + table, keys)) if keys else []

    def entries(self, log: str, after: int, count: int, wait_s: float = 0) -> list[Entry]:
        with translated(self.address):
            reply = self._client.xread(
                {self._prefix + log: f"{after}-0"}, count, round(1000 * wait_s) or None
            )
        return [
            Entry(fields[b"position"].decode(), fields[b"previous"].decode(), fields[b"payload"])
            for _, fields in (reply[0][1] if reply else ())
        ]

    def apply(self, change: Change) -> str:
        steps: list[tuple[str, str, str | int, bytes | str | int]] = [
            ("absent", table, key, "") if value is None else ("equal", table, key, value)
            for (table, key), value in change.expect.items()
        ]
        if change.expect_entry:
            log, position = change.expect_entry
            steps.append(("holds", log, f"{sequence(position)}-0", position))
        if change.max_log_bytes is not None:
            steps.append(("below", META, LOG_BYTES, change.max_log_bytes))
        steps += [("permitted", META, command, "0") for command in _WRITES]
        steps += [("drop", table, "", "") for table in change.drop]
        steps += [
            ("delete", table, key, "") if value is None else ("put", table, key, value)
            for (table, key), value in change.put.items()
        ]
        steps += [("trim", log, f"{last + 1}-0", "") for log, last in change.trim.items()]
        log, payload = change.append or ("", b"")
        if len(payload) != change.freed_bytes:
            steps.append(("count", META, LOG_BYTES, len(payload) - change.freed_bytes))
        if change.append:
            steps.append(("append", log, f"{log}:{secrets.token_hex(8)}", payload))

        keys = {name: i for i, name in enumerate(dict.fromkeys([META, *(step[1] for step in steps)]), 1)}
        arguments = [item for operation, key, *rest in steps for item in (operation, keys[key], *rest)]
        script = self._apply_even_if_full if change.max_log_bytes is None else self._apply
        with translated(self.address):
            outcome: str = script([self._prefix + name for name in keys], arguments).decode()
        if outcome == "conflict":
            raise Conflict
        if outcome == "full":
            raise FullError(f"the logs in {self.address} have reached merger.max_log_bytes")
        return outcome

    def lease(self, holder: str, seconds: float) -> bool:
        with translated(self.address):
            return bool(self._lease([self._prefix + "lease"], [holder, round(1000 * seconds)]))

    def close(self) -> None:
        self._client.close()
