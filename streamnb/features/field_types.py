"""The list of field types."""

from typing import Any, Literal

from ..config.model import ModelConfig
from ..messages.events import PREVIOUS_LABEL
from .category import CategoryField
from .counts import CountsField
from .field_type import CellForm, FieldType
from .number import NumberField
from .text import TextField

_TYPES: dict[str, type[FieldType]] = {
    "text": TextField,
    "counts": CountsField,
    "number": NumberField,
    "category": CategoryField,
}


def field_type(model: ModelConfig, name: str) -> FieldType:
    field = model.fields[name]
    return _TYPES[field.type](field, field.source or name)


def field_types(model: ModelConfig) -> dict[str, FieldType]:
    return {name: field_type(model, name) for name in model.fields}


def scalar_sources(model: ModelConfig) -> list[str]:
    """The keys that hold one number each, for a Decoder."""
    return [one.source for one in field_types(model).values() if one.scalar]


def cell_forms(model: ModelConfig) -> dict[str, CellForm | Literal["label", "plain"]]:
    """Each column that a model learns from, and what its cells are read as.

    Its digest is stored. Only fold settings may show here, since only they need a reset to change.
    """
    forms: dict[str, Any] = {model.time: "plain"} if model.time and model.half_life else {}
    forms |= {PREVIOUS_LABEL: "label"} | ({model.weight: "number"} if model.weight else {})
    return forms | {one.source: one.cell_form for one in field_types(model).values()} | {model.label: "label"}
