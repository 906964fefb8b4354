"""All that a field's scores depend on, apart from its sums."""

from msgspec import Struct

from ..config.model import ModelConfig
from .arrays import Floats, Ints
from .tuning.weights import Tuning

MIN_SMOOTHING = 1e-10
VARIANCE_SHARE = 1e-9


class ModelOptions(Struct, frozen=True):
    """Ways to read the sums that a configuration has no setting for. They are not stored."""

    order: Ints | None = None
    """The classes to score, as indices into the state's. By default those with any weight, sorted by label."""
    prior: bool = True
    """Without it, pi is zero and a score is a log likelihood."""
    pools: bool = True
    """A class that never had a sparse field takes the counts of all classes. Otherwise it has only smoothing."""
    smoothing: Floats | None = None
    """In place of the configuration's: one number, or one for each key of a multinomial or complement field."""
    bins: Ints | None = None
    """How many bins each dimension of a binned field has, seen or not. By default only those seen count."""
    variance_share: float = VARIANCE_SHARE
    """This share of a Gaussian field's largest variance is added to all of them."""


class Reading(Struct, frozen=True):
    """What the fields of one version have in common."""

    model: ModelConfig
    options: ModelOptions
    tuning: Tuning
    scale: float
    """What a stored sum is multiplied by to give its worth as of the latest event."""
    class_count: int
    """K, the number of classes in the state."""
    order: Ints
    """Those of them that are scored."""
