"""Finds the programs that the servers need, and fetches Kafka's jars once."""

import fcntl
import functools
import hashlib
import re
import shutil
import subprocess
from contextlib import contextmanager
from pathlib import Path

SERVICES = Path(__file__).resolve().parents[2] / ".services"
POM = Path(__file__).with_name("pom.xml")
FETCH_SECONDS = 200


class Unavailable(Exception):
    """A server cannot be had on this machine. The message says what to install."""


@contextmanager
def locked(path):
    """Exclude other processes that lock the same file."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield


def program(name, package):
    path = shutil.which(name)
    if path is None:
        raise Unavailable(f"install {package}")
    return path


def _program_since(major, name, flag, pattern, package):
    path = program(name, package)
    answer = subprocess.run([path, flag], capture_output=True, text=True)
    version = re.search(pattern, answer.stdout + answer.stderr)
    if version is None or int(version[1]) < major:
        raise Unavailable(f"install {package}")
    return path


@functools.cache
def redis_server():
    return _program_since(7, "redis-server", "--version", r"v=(\d+)", "redis-server (7 or later)")


@functools.cache
def java():
    return _program_since(17, "java", "-version", r'version "(\d+)', "Java 17 or later")


def kafka_jars():
    """The folder of Kafka's jars. It appears whole or not at all."""
    jars = SERVICES / f"jars-{hashlib.sha256(POM.read_bytes()).hexdigest()[:8]}"
    with locked(SERVICES / "jars.lock"):
        if not jars.exists():
            partial = SERVICES / "jars.partial"
            shutil.rmtree(partial, ignore_errors=True)
            _fetch_jars(partial)
            partial.rename(jars)
    return jars


def _fetch_jars(folder):
    command = [program("mvn", "Maven"), "--batch-mode", "--file", POM, "dependency:copy-dependencies"]
    command += ["-DincludeScope=runtime", f"-DoutputDirectory={folder}"]
    log = SERVICES / "maven.log"
    try:
        with log.open("w") as output:
            subprocess.run(command, stdout=output, stderr=output, check=True, timeout=FETCH_SECONDS)
    except subprocess.SubprocessError:
        raise Unavailable(f"let Maven fetch Kafka's jars (see {log})") from None
