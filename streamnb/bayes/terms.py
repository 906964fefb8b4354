"""pi and each field's terms: what the merger computes after each batch, and publishes with the version."""

from typing import Any

import numpy as np
from msgspec import Struct

from ..config.model import ModelConfig
from ..config.spelling import keyed_by_class
from .arrays import Floats, Ints, bounded
from .families.family import Family, FieldTerms, ModelOptions, Reading, family_named
from .state import State
from .tuning.weights import Tuning
from .wire import require

Families = dict[str, Family[Any, Any]]
"""By the field's name."""

_HELD_BACK = 1e6


class Terms(Struct, frozen=True):
    """Arrays are in the state's class order."""

    order: Ints
    """The classes that have any weight, sorted by label."""
    pi: Floats
    fields: dict[str, FieldTerms]
    tuning: Tuning
    tilt: Floats
    """What tuning adds to pi for an event that has any known feature."""


def compute(
    model: ModelConfig, options: ModelOptions, state: State, tuning: Tuning
) -> tuple[Terms, Families]:
    weights, order = state.net_weights * state.scale, options.order
    if order is None:
        order = np.array(sorted(np.flatnonzero(weights).tolist(), key=state.labels.__getitem__), np.int64)
    pi, tilt = np.zeros(len(weights)), np.zeros(len(weights))
    if len(order) and options.prior:
        pi[order] = _log_prior(model, [state.labels[c] for c in order.tolist()], weights[order])
    if tuning.blends or tuning.fields:
        # Tuning is for the classes as they occur. Any other prior then shifts the result, as Bayes' rule says.
        usual = np.log(np.maximum(weights + (0 if model.prior == "empirical" else model.smoothing), 1e-300))
        tilt[order] = (tuning.prior * np.log1p(weights / tuning.unit) - usual)[order]
        tilt[tuning.holds_back(weights)] -= _HELD_BACK
    families = _families(state, Reading(model, options, tuning, state.scale, len(weights), order))
    for family in families.values():
        family.terms = family.compute_terms()
    return Terms(order, pi, {name: family.terms for name, family in families.items()}, tuning, tilt), families


def adopt(model: ModelConfig, options: ModelOptions, state: State, terms: Terms) -> Families:
    """Read the state with stored terms. Raises FormatError unless they fit it."""
    count, tuning = len(state.labels), terms.tuning
    require(all(array.shape == (count,) and bounded(array) for array in (terms.pi, terms.tilt)), "pi")
    require(terms.order.ndim == 1 and ((terms.order >= 0) & (terms.order < count)).all(), "class order")
    require(terms.fields.keys() == state.fields.keys(), "theta's fields")
    numbers = np.array([tuning.unit, tuning.prior, tuning.thinnest, *tuning.fields.values()])
    require(tuning.unit > 0 and bounded(numbers), "tuning")
    require(tuning.fields.keys() <= state.fields.keys() - tuning.blends.keys(), "tuning")
    for name, weights in tuning.blends.items():
        start = family_named(model.fields[name].family).start if name in model.fields else None
        require(start is not None and weights.shape == start.shape and bounded(weights), f"blend of {name}")
    families = _families(state, Reading(model, options, tuning, state.scale, count, terms.order))
    for name, family in families.items():
        require(family.accepts(terms.fields[name]), f"theta of {name}")
        family.terms = terms.fields[name]
    return families


def _families(state: State, reading: Reading) -> Families:
    families = {}
    for name, field in reading.model.fields.items():
        family = family_named(field.family)
        if family.start is not None and name not in reading.tuning.blends:
            family = family.untuned
        families[name] = family(name, state.fields[name], reading)
    return families


def _log_prior(model: ModelConfig, labels: list[str], weights: Floats) -> Floats:
    if model.prior == "uniform":
        shares = np.ones_like(weights)
    else:
        shares = weights + (0 if model.prior == "empirical" else model.smoothing)
    shares = shares / shares.sum()
    if isinstance(model.prior, dict):
        # A class that the prior does not name keeps its smoothed share, and the named ones divide the rest.
        prior = keyed_by_class(model.prior, labels)
        named = np.array([label in prior for label in labels])
        given = np.array([max(prior.get(label, 0), 1e-300) for label in labels])
        if named.any():
            shares = np.where(named, given / given[named].sum() * shares[named].sum(), shares)
    logs: Floats = np.log(np.maximum(shares, 1e-300))
    return logs
