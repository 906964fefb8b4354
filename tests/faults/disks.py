"""Two ways to run out of disk."""

import resource
import sqlite3
import subprocess
from contextlib import closing, contextmanager, suppress

from streamnb.broker.embedded.database import FILE_NAME
from tests.waiting import wait_for

from .process import DEADLINE_S


@contextmanager
def small_disk(folder):
    """Yields whether a file system of 64 MB could be mounted there, which takes root."""
    folder.mkdir()
    mount = ["mount", "-t", "tmpfs", "-o", "size=64m", "tmpfs", folder]
    mounted = subprocess.run(mount, capture_output=True).returncode == 0
    try:
        yield mounted
    finally:
        if mounted:
            subprocess.run(["umount", "--lazy", folder], check=True)


@contextmanager
def filled(folder):
    # SQLite reuses its write-ahead log, and spare room there would let some writes through.
    with closing(sqlite3.connect(folder / FILE_NAME, DEADLINE_S)) as database:
        wait_for(lambda: database.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0] == 0)
    filler = folder / "filler"
    with suppress(OSError), filler.open("wb", buffering=0) as file:
        while True:
            file.write(bytes(4096))
    yield
    filler.unlink()


@contextmanager
def unable_to_write(workers):
    """A limit on file size that leaves room for a log, and for no page of the database's."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)

    def limit(sizes):
        for worker in workers:
            with suppress(ProcessLookupError):
                resource.prlimit(worker.pid, resource.RLIMIT_FSIZE, sizes)

    limit((16_000, before[1]))
    yield
    limit(before)
