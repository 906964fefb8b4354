"""The list of field types."""

from ..config.model import ModelConfig
from .category import CategoryField
from .counts import CountsField
from .field_type import FieldType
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
