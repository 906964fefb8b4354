"""How consumers of the embedded log share a topic's partitions."""

import os
import socket
import threading
import time
import uuid
from contextlib import suppress

from ...errors import UnavailableError
from ..batching import CommitBuffer
from ..protocol import NotedOffsets
from .database import Database

_MEMBERS = "SELECT id, host, pid, expires_at, roster FROM broker_members WHERE group_name = ? AND topic = ?"
_LONGEST_BATCH_S = 300
"""A member that has not polled for this long is stuck, and stops its heartbeats, as a Kafka client would."""


class Membership:
    """One consumer's place in a group.

    The *roster* lists the live members. Each records the roster that it last saw while between batches,
    and nobody reads until all have recorded the current one. So a partition never has two live readers.
    """

    def __init__(self, database: Database, group: str, topic: str, timeout_s: float) -> None:
        self._database = database
        self._place = (group, topic)
        self._timeout_s = timeout_s
        self._host = _host()
        self._id = ""
        self.commits = CommitBuffer(self._commit)
        self._polled_at = time.monotonic()
        self._left = threading.Event()
        self._heart = threading.Thread(target=self._beat, name="streamnb-heartbeat", daemon=True)
        self._heart.start()

    def seat(self) -> tuple[int, list[str]] | None:
        """This member's rank and the roster, or None while the group settles. Call it between batches."""
        self._polled_at = time.monotonic()
        # Whoever takes over a partition starts from its commit.
        self.commits.flush()
        rows = self._database.rows(_MEMBERS, *self._place)
        seen = {row[0]: row[4] for row in rows if row[0] == self._id or self._is_alive(*row[1:4])}
        joining = self._id not in seen
        if joining:
            self._id = uuid.uuid4().hex
        members = sorted({*seen, self._id})
        roster = " ".join(members)
        dead = [(row[0],) for row in rows if row[0] not in seen]
        if dead or seen.get(self._id) != roster:
            with self._database.transaction(write=True) as sql:
                sql.executemany("DELETE FROM broker_members WHERE id = ?", dead)
                if joining:
                    row = (self._id, *self._place, self._host, os.getpid(), time.time() + self._timeout_s)
                    sql.execute("INSERT INTO broker_members VALUES (?, ?, ?, ?, ?, ?, '')", row)
                sql.execute("UPDATE broker_members SET roster = ? WHERE id = ?", (roster, self._id))
                # Another member may have joined since the first look.
                seen = {row[0]: row[4] for row in sql.execute(_MEMBERS, self._place)}
        return (members.index(self._id), members) if seen == dict.fromkeys(members, roster) else None

    def _commit(self, commits: NotedOffsets) -> None:
        """An expelled member's commit is dropped, since its partitions have another reader by now."""
        with suppress(UnavailableError), self._database.transaction(write=True) as sql:
            sql.executemany(
                "REPLACE INTO broker_commits SELECT group_name, topic, ?, ?, ? FROM broker_members WHERE id = ?",
                [(partition, *commit, self._id) for partition, commit in commits.items()],
            )

    def leave(self) -> None:
        if self._left.is_set():
            return
        self.commits.flush()
        self._left.set()
        self._heart.join()
        with suppress(UnavailableError), self._database.transaction(write=True) as sql:
            sql.execute("DELETE FROM broker_members WHERE id = ?", (self._id,))

    def _beat(self) -> None:
        while not self._left.wait(self._timeout_s / 3):
            if time.monotonic() - self._polled_at < _LONGEST_BATCH_S:
                with suppress(UnavailableError), self._database.transaction(write=True) as sql:
                    update = "UPDATE broker_members SET expires_at = ? WHERE id = ?"
                    sql.execute(update, (time.time() + self._timeout_s, self._id))

    def _is_alive(self, host: str, pid: int, expires_at: float) -> bool:
        if host == self._host and os.name == "posix":
            try:
                os.kill(pid, 0)  # Sends nothing: it only asks whether the process exists.
            except ProcessLookupError:
                return False
            except PermissionError:
                pass
        return time.time() < expires_at


def _host() -> str:
    """Where process ids mean the same. Containers that share the file each have their own."""
    try:
        return socket.gethostname() + os.readlink("/proc/self/ns/pid")
    except OSError:
        return socket.gethostname()
