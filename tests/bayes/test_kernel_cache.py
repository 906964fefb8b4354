"""Compiling the kernels takes many seconds, so only the first process may do it."""

import subprocess
import sys

SCRIPT = """
from numba.core import event

with event.install_recorder("numba:compile") as recorder:
    from streamnb import Classifier
    from tests.states import MIXED_FIELDS, mixed

    events = mixed(200)
    model = Classifier(MIXED_FIELDS | {"words": {"type": "text", "source": "text"}}).learn(events)
    assert len(model.explain(events)) == 200
print(sorted({one.data["dispatcher"].py_func.__name__ for _, one in recorder.buffer}))
"""


def test_a_second_process_compiles_nothing(pytestconfig):
    for _ in range(2):
        compiled = subprocess.check_output(
            [sys.executable, "-c", SCRIPT], text=True, cwd=pytestconfig.rootpath
        )
    assert compiled.strip() == "[]"
