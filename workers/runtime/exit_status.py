"""The exit status for each error, and the error for each status."""

from streamnb.errors import ConfigError, StreamnbError, UnavailableError

FAILED = 1
MISCONFIGURED = 2
HALTED = 3
"""A supervised worker stopped on purpose, as for a gap, and would only do so again."""
AGAIN = 4
"""A supervised worker found a server away at its start, or a signal asked it to leave."""


def of(error: Exception, supervised: bool = False) -> int:
    if isinstance(error, ConfigError):
        return MISCONFIGURED
    if not supervised:
        return FAILED
    return AGAIN if isinstance(error, UnavailableError) else HALTED


def error(status: int, message: str) -> StreamnbError:
    """What a parent raises for a child process that ended with `status`."""
    return ConfigError(message) if status == MISCONFIGURED else StreamnbError(message)
