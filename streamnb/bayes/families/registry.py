"""From a family's name, as config/families.py lists it, to its class."""

import functools
import importlib
from typing import Any

from ...config.families import FAMILIES
from .family import Family


@functools.cache
def family_named(name: str) -> type[Family[Any, Any]]:
    module, _, attribute = FAMILIES[name].code.partition(":")
    family: type[Family[Any, Any]] = getattr(importlib.import_module(module, __package__), attribute)
    return family


# Stored terms are decoded before the settings that name their families, so every stored type must be defined.
for _name in FAMILIES:
    family_named(_name)
