"""The tuned weights of a model, and where they start."""

import msgspec
from msgspec import Struct

from ...config.model import ModelConfig
from ..arrays import Floats
from ..families import blend
from ..state import State

FEWEST_ROWS = 30
"""With fewer, and until the first tuning, `auto` is a plain multinomial and nothing is calibrated."""

THINNER = 2
"""A tuning holds until the thinnest class's share is this many times smaller."""


class Tuning(Struct, frozen=True):
    prior: float = 1.0
    """The weight of the log class frequencies, for an event that has any known feature."""
    blends: dict[str, Floats] = msgspec.field(default_factory=dict)
    """Of the `auto` fields."""
    fields: dict[str, float] = msgspec.field(default_factory=dict)
    """Of the other fields, with `calibrate = true`."""
    unit: float = 1.0
    """A typical row's weight."""
    changes: int = -1
    """The state's count of changes when these were fitted, or -1 if they were not."""
    rows: float = 0.0
    """How many rows the state was worth then."""
    thinnest: float = 0.0
    """The smallest class's share of the weight then."""


def tunable(model: ModelConfig, state: State) -> bool:
    return model.tunes and state.examples >= FEWEST_ROWS and int((state.net_weights > 0).sum()) > 1


def thinnest_share(state: State) -> float:
    weights = state.net_weights
    return float(weights[weights > 0].min() / weights.sum())


def starting_point(model: ModelConfig) -> Tuning:
    blends = {name: blend.START for name, field in model.fields.items() if field.family == "auto"}
    named = [name for name in model.fields if name not in blends and model.calibrate]
    # Fields overlap, so together they say less than the sum of what each says.
    return Tuning(0.5 if blends else 1.0, blends, dict.fromkeys(named, len(model.fields) ** -0.5))
