"""Starting is quick because of what is not imported."""

import importlib.resources
import subprocess
import sys

import pytest

import streamnb

HEAVY = {
    "numpy",
    "numba",
    "scipy",
    "pandas",
    "sklearn",
    "pyarrow",
    "kafka",
    "confluent_kafka",
    "redis",
    "uvicorn",
}


def imported_by(*arguments):
    done = subprocess.run(
        [sys.executable, "-P", "-X", "importtime", *arguments], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr[-2000:]
    return {line.rpartition("|")[2].strip().partition(".")[0] for line in done.stderr.splitlines()}


@pytest.mark.parametrize("arguments", [("-c", "import streamnb"), ("-m", "streamnb_workers", "--help")])
def test_starting_imports_nothing_heavy(arguments):
    modules = imported_by(*arguments)
    assert "streamnb" in modules
    assert not modules & {*HEAVY, "rich", "prometheus_client"}


def test_the_library_needs_neither_the_workers_nor_any_extra():
    program = "from streamnb import *; Classifier().learn({'label': 'a', 'text': 'b'}).predict({'text': 'b'})"
    assert not imported_by("-c", program) & {
        "workers",
        "streamnb_workers",
        "pandas",
        "sklearn",
        "kafka",
        "redis",
    }


def test_the_estimators_say_what_to_install():
    program = "import sys; sys.modules['sklearn'] = None; import streamnb.estimators"
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert "pip install 'streamnb[sklearn]'" in done.stderr.splitlines()[-1]


def test_the_package_is_marked_as_typed_and_lists_its_names():
    assert importlib.resources.files("streamnb").joinpath("py.typed").is_file()
    assert {"Classifier", "Client"} <= set(dir(streamnb))
