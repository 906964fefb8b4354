"""Two ways to run out of disk."""

import resource
import subprocess
from contextlib import contextmanager, suppress


@contextmanager
def small_disk(folder):
    """Yields whether a file system of 32 MB could be mounted there, which takes root."""
    folder.mkdir()
    mount = ["mount", "-t", "tmpfs", "-o", "size=32m", "tmpfs", folder]
    mounted = subprocess.run(mount, capture_output=True).returncode == 0
    try:
        yield mounted
    finally:
        if mounted:
            subprocess.run(["umount", "--lazy", folder], check=True)


@contextmanager
def filled(folder):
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
