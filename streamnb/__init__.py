"""Streaming Naive Bayes. Importing this package starts nothing, and loads NumPy only when it is needed."""

import importlib
from typing import TYPE_CHECKING, Any

from .errors import (
    ConfigError,
    DeniedError,
    EventError,
    FormatError,
    NoModelError,
    StreamnbError,
    UnavailableError,
)

if TYPE_CHECKING:
    from .classifier import Classifier
    from .client import Client
    from .reports.explanation import Explanation
    from .reports.predictions import Prediction

__all__ = [
    "Classifier",
    "Client",
    "ConfigError",
    "DeniedError",
    "EventError",
    "Explanation",
    "FormatError",
    "NoModelError",
    "Prediction",
    "StreamnbError",
    "UnavailableError",
]

_MODULES = {
    "Classifier": ".classifier",
    "Client": ".client",
    "Explanation": ".reports.explanation",
    "Prediction": ".reports.predictions",
}


def __getattr__(name: str) -> Any:
    if name == "estimators":
        return importlib.import_module(".estimators", __name__)
    if name not in _MODULES:
        raise AttributeError(f"module 'streamnb' has no attribute {name!r}")
    return getattr(importlib.import_module(_MODULES[name], __name__), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
