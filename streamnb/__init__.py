"""Streaming Naive Bayes. Importing this package starts nothing, and loads NumPy only when it is needed."""

import importlib
from typing import TYPE_CHECKING, Any

from .errors import ConfigError, EventError, NoModelError, StreamnbError

if TYPE_CHECKING:
    from .classifier import Classifier

__all__ = ["Classifier", "ConfigError", "EventError", "NoModelError", "StreamnbError"]

_MODULES = {"Classifier": ".classifier"}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'streamnb' has no attribute {name!r}")
    return getattr(importlib.import_module(_MODULES[name], __name__), name)
