"""Imported once by the process that workers are forked from, so that each starts in milliseconds."""

import gc
import importlib
import os
import pkgutil

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")


def _warm():
    for package in "streamnb.broker", "streamnb.store", "workers.cli":
        for module in pkgutil.walk_packages(importlib.import_module(package).__path__, f"{package}."):
            importlib.import_module(module.name)
    for name in "trainer", "merger", "scorer":
        importlib.import_module(f"workers.{name}.worker")
    importlib.import_module(f"{__package__}.launcher")
    from streamnb import Classifier
    from tests.states import MIXED_FIELDS, mixed

    events = mixed(50)
    Classifier(MIXED_FIELDS).merge(Classifier(MIXED_FIELDS).learn(events)).predict(events)
    gc.freeze()


_warm()
