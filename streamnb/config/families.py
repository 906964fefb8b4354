"""The list of families, with what the configuration and the field types need to know of each.

A new family is one file in bayes/families/ and one line here.
"""

from msgspec import Struct


class Traits(Struct, frozen=True):
    """Code outside bayes/families/ asks `Field.traits`, and never for a family's name."""

    code: str
    """Its class, as "module:name". A module that begins with a dot is in bayes/families/."""
    types: tuple[str, ...]
    """The field types that it models."""
    counts: bool = False
    """Its sums are plain counts, so a field can change between such families without learning again."""
    bins: bool = False
    """It takes a number's bin, and not its value."""
    presence: bool = False
    """It counts a feature once in a row. Other counts than 0 and 1 are refused, unless `binary` clips them."""
    dense: bool = False
    """It keeps sums for every class and dimension, so the field's size limits the number of classes."""
    tuned: bool = False
    """It has weights that are fitted to the sample."""
    ngrams: int = 1
    """The default for a text field."""


FAMILIES = {
    "auto": Traits(".auto:Auto", ("text",), counts=True, presence=True, tuned=True, ngrams=2),
    "multinomial": Traits(".multinomial:Multinomial", ("text", "counts"), counts=True),
    "complement": Traits(".complement:Complement", ("text", "counts"), counts=True),
    "bernoulli": Traits(".bernoulli:Bernoulli", ("text", "counts"), counts=True, presence=True),
    "gaussian": Traits(".gaussian:Gaussian", ("number",), dense=True),
    "binned": Traits(".binned:Binned", ("number",), bins=True),
    "categorical": Traits(".multinomial:Multinomial", ("category",), counts=True),
}


def families_of(field_type: str) -> list[str]:
    """The families that a type of field may have. The first is its default."""
    return [name for name, traits in FAMILIES.items() if field_type in traits.types]
