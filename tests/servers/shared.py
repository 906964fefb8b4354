"""Servers that outlive the process that started them, and are found again through a folder."""

import contextlib
import json
import os
import shutil
import signal
import subprocess
from pathlib import Path

from tests.waiting import wait_for

from .installation import locked
from .kafka_server import KafkaServer
from .process import STOP_SECONDS
from .redis_server import RedisServer

KINDS = ("kafka", "redis")


class SharedServers:
    """At most one server of each kind, however many processes ask for it."""

    def __init__(self, folder):
        self.folder = Path(folder)

    def address(self, kind):
        """Where the server listens, or None if it is not running."""
        record = self._live_record(kind)
        return record and record["address"]

    def start(self, kind, detach=False):
        """Start an empty server unless one is running, and return its address."""
        with locked(self.folder / f"{kind}.lock"):
            if address := self.address(kind):
                return address
            self._forget(kind)
            if kind == "kafka":
                server = KafkaServer(self.folder / kind)
                address = server.servers
            else:
                server = RedisServer(self.folder / kind)
                address = server.url
            process = server.start(detach).process
            record = {"pid": process.pid, "arguments": " ".join(process.args[1:]), "address": address}
            self._record_file(kind).write_text(json.dumps(record))
            return address

    def stop(self, kind):
        """End the server and delete its data. Returns whether it was running."""
        with locked(self.folder / f"{kind}.lock"):
            record = self._live_record(kind)
            if record:
                with contextlib.suppress(ProcessLookupError):
                    os.kill(record["pid"], signal.SIGKILL)
                wait_for(lambda: not self._live_record(kind), STOP_SECONDS, f"{kind} to end")
            self._forget(kind)
            return record is not None

    def _record_file(self, kind):
        return self.folder / f"{kind}.json"

    def _forget(self, kind):
        self._record_file(kind).unlink(missing_ok=True)
        shutil.rmtree(self.folder / kind, ignore_errors=True)

    def _live_record(self, kind):
        try:
            record = json.loads(self._record_file(kind).read_text())
        except (FileNotFoundError, ValueError):
            return None
        # Process ids are reused. The arguments name the server's folder, which also tells this
        # folder's server from the one whose record was copied here along with a checkout.
        ours = str(self.folder.resolve() / kind) in record["arguments"]
        return record if ours and _command_line(record["pid"]).endswith(record["arguments"]) else None


def _command_line(pid):
    if not Path("/proc/self/cmdline").exists():
        listing = subprocess.run(["ps", "-ww", "-o", "args=", "-p", str(pid)], capture_output=True)
        return os.fsdecode(listing.stdout).strip()
    try:
        return os.fsdecode(Path(f"/proc/{pid}/cmdline").read_bytes()).replace("\0", " ").strip()
    except OSError:
        return ""
