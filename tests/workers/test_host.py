"""A worker's failure means the same wherever it runs."""

import subprocess
import sys

import pytest

from tests.servers import free_port
from workers.runtime import exit_status

PROGRAM = """
import sys, time
from streamnb import errors
from streamnb.config.load import load
from streamnb_workers.runtime import exit_status, host

class Failing:
    role = "trainer"
    def __init__(self, backend, stop):
        raise getattr(errors, sys.argv[2])("no good")

try:
    with getattr(host, sys.argv[1])(load(), [Failing]) as workers:
        while True:
            workers.check()
            time.sleep(0.01)
except errors.StreamnbError as error:
    print(exit_status.of(error), error)
"""


@pytest.mark.parametrize("host", ["LocalWorkers", "ForkedWorkers"])
@pytest.mark.parametrize(("error", "status"), [("ConfigError", 2), ("GapError", 1)])
def test_a_failure_reaches_the_command_with_its_status(tmp_path, host, error, status):
    command = [sys.executable, "-P", "-c", PROGRAM, host, error]
    assert subprocess.check_output(command, cwd=tmp_path, text=True) == f"{status} no good\n"


def test_only_a_supervised_worker_asks_to_be_started_again(embedded):
    embedded.configure(redis={"url": f"redis://127.0.0.1:{free_port()}"})
    embedded.cli("merger", status=1)
    supervised = embedded.start("merger", "--supervised", stdin=subprocess.PIPE)
    with supervised.stdin:
        assert supervised.wait(60) == exit_status.AGAIN
