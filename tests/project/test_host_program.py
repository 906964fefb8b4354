"""As a library, streamnb leaves alone what belongs to the program around it."""

import subprocess
import sys

import pytest

from tests.deployment import BACKENDS, Deployment, backend_tables

PROGRAM = """
import importlib, logging, os, pkgutil, signal, warnings
# What the dependencies set up on import is their own affair.
import confluent_kafka.schema_registry.avro, kafka, numba, pandas, pyarrow, redis, scipy.linalg, sklearn.naive_bayes
numba.njit(lambda: 0)()

def settings():
    loggers = {"": logging.root, **logging.root.manager.loggerDict}
    found = {
        name: (one.level, one.propagate, one.disabled, [*one.handlers], [*one.filters])
        for name, one in loggers.items()
        if isinstance(one, logging.Logger) and not name.startswith("streamnb")
    }
    found = {name: value for name, value in found.items() if value != (0, True, False, [], [])}
    found |= {number: signal.getsignal(number) for number in signal.valid_signals()}
    return found | dict(os.environ) | {"warnings": [*warnings.filters]}

before = settings()
import streamnb
for module in pkgutil.walk_packages(streamnb.__path__, "streamnb."):
    importlib.import_module(module.name)
event = {"label": "a", "text": "b"}
streamnb.Classifier().learn(event).predict(event)
with streamnb.Client() as client:
    client.learn(event)
    client.status()
after = settings()
print({key: after.get(key) for key in before | after if before.get(key) != after.get(key)})
"""


@pytest.mark.parametrize("kind", BACKENDS)
def test_no_logger_warning_filter_signal_handler_or_variable_changes(request, tmp_path, name, kind):
    with Deployment(tmp_path, name, backend_tables(kind, request)):
        done = subprocess.run(
            [sys.executable, "-P", "-c", PROGRAM], cwd=tmp_path, capture_output=True, text=True
        )
    assert done.stdout == "{}\n", done.stderr
