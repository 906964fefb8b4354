"""A family that streamnb does not know, with a state of its own kind, needs one line to work everywhere."""

import math
import pickle
import re
from pathlib import Path

import numpy as np
import pytest
from msgspec import Struct

from streamnb import Classifier, ConfigError
from streamnb.bayes.arrays import Floats, bounded, grown
from streamnb.bayes.families.family import Family, FieldTerms
from streamnb.bayes.sums import FieldDelta, Sums, net
from streamnb.config.families import FAMILIES, Traits
from streamnb.reports.inspection import inspect
from streamnb.reports.theta import parameters


class WaitDelta(Struct, FieldDelta, frozen=True, tag="waits"):
    size: int
    totals: Floats
    """Shape (2, K, 2): the weight of the rows, and the sum of their values."""

    def is_sound(self, classes):
        return self.totals.shape == (2, classes, 2) and bounded(self.totals, 0)


class Rates(Struct, FieldTerms, frozen=True, tag="rates"):
    rates: Floats


class Waits(Sums):
    delta_type, size = WaitDelta, 1

    def __init__(self):
        self.totals = np.zeros((2, 0, 2))

    def is_empty(self):
        return not self.totals.any()

    def widen(self, classes):
        self.totals = grown(self.totals, (2, classes, 2))

    def merge(self, delta, places, factor):
        np.add.at(self.totals, np.s_[:, places[places >= 0]], factor * delta.totals[:, places >= 0])

    def rescale(self, factor):
        self.totals *= factor

    def without_cells(self):
        return WaitDelta(1, self.totals.copy())


class Exponential(Family):
    """One number, with the density `rate * exp(-rate * value)`."""

    @staticmethod
    def new_sums(field):
        return Waits()

    @staticmethod
    def fold(column, folding):
        parts = (column.present, _values(column))
        return WaitDelta(
            1, np.stack([folding.by_side(folding.magnitudes * p[folding.rows]) for p in parts], -1)
        )

    def compute_terms(self):
        rows, total = net(self.sums.totals).T
        return Rates(np.divide(rows, total, out=np.ones(len(rows)), where=total > 0))

    def accepts(self, terms):
        return isinstance(terms, Rates) and terms.rates.shape == (self.reading.class_count,)

    def add(self, column, scores):
        scores.by_class[:] += self.weight * self._logs(column)
        scores.known[:] += column.present

    def left_out_scores(self, left_out, candidates):
        return np.take_along_axis(self._logs(left_out.rows.columns[self.name]), candidates, axis=1)

    def theta(self, keys):
        return self.terms.rates[self.reading.order, None][:, keys]

    def _logs(self, column):
        rates = self.terms.rates
        return (np.log(rates) - rates * _values(column)[:, None]) * column.present[:, None]


def _values(column):
    return np.bincount(column.row_of_each(), column.amounts(), len(column.present))


@pytest.fixture(autouse=True)
def registered(monkeypatch):
    monkeypatch.setitem(FAMILIES, "exponential", Traits(f"{__name__}:Exponential", ("number",), dense=True))


FIELDS = {"wait": {"type": "number", "family": "exponential"}, "cost": "number", "text": "text"}
SLOW = [{"label": "slow", "wait": wait} for wait in (2, 6)]
QUICK = [{"label": "quick", "wait": wait} for wait in (0.25, 0.75)]
# The rates are 2 and 1/4, so at 1 the log odds are log(2) - 2 against log(1/4) - 1/4.
MARGIN = math.log(8) - 1.75


def assert_right(model):
    assert model.predict([{"wait": 1}, {"wait": 3}, {}]) == ["quick", "slow", None]
    assert model.probabilities({"wait": 1})["quick"] == pytest.approx(1 / (1 + math.exp(-MARGIN)))


def test_it_learns_merges_and_unlearns():
    assert_right(Classifier(FIELDS).learn(SLOW + QUICK))
    model = Classifier(FIELDS).learn([*SLOW, {"label": "slow", "wait": 50}])
    model.merge(Classifier(FIELDS).learn(QUICK))
    assert_right(model.learn({"previous_label": "slow", "wait": 50}))


def test_it_is_saved_and_loaded(tmp_path):
    model = Classifier(FIELDS).learn(SLOW + QUICK)
    model.save(tmp_path / "model")
    assert_right(Classifier.load(tmp_path / "model"))
    assert_right(pickle.loads(pickle.dumps(model)))


def test_it_is_explained_and_shown():
    model = Classifier(FIELDS).learn(SLOW + QUICK)
    (contribution,) = model.explain({"wait": 1}).contributions
    assert (contribution.field, contribution.weight) == ("wait", pytest.approx(MARGIN))
    assert parameters(model.model, 100)["theta"]["wait"] == [[2], [0.25]]
    assert model.theta["wait"][0].tolist() == [2, 0.25]
    assert not [warning for warning in inspect(model.model).warnings if "wait" in warning]


def test_it_is_calibrated_beside_other_families():
    random = np.random.default_rng(0)
    events = [
        {"label": i % 2, "wait": random.exponential(1 + 9 * (i % 2)), "cost": random.normal(), "text": "a"}
        for i in range(2000)
    ]
    weights = Classifier(FIELDS, calibrate=True).learn(events).model.tuning.fields
    assert weights["wait"] == pytest.approx(1, abs=0.15)


def test_the_configuration_holds_it_to_its_types_and_its_sums():
    with pytest.raises(ConfigError, match='a text field has no family "exponential"'):
        Classifier({"wait": {"type": "text", "family": "exponential"}})
    with pytest.raises(ConfigError, match=r"count differently: model\.fields\.wait\.family"):
        Classifier(FIELDS).merge(Classifier(FIELDS | {"wait": "number"}))


def test_nothing_outside_the_families_asks_which_one_it_has():
    names = "|".join(FAMILIES)
    types = "Table|Moments|CellDelta|MomentDelta|SparseTerms|GaussianTerms|Sparse|" + names.title()
    question = re.compile(
        rf"family\b[\"\])]* *(==|!=|in|not in) [^:]*\"({names})\"|\"({names})\" *(==|!=|in) .*family"
        rf"|(isinstance|issubclass)\(.*\b({types})\b|hasattr\((sums|field|terms)|(view|state)\.tables"
    )
    root = Path(__file__).parents[2]
    exempt = root / "streamnb/bayes/families", root / "streamnb/bayes/table"
    asking = [
        f"{path.relative_to(root)}: {line.strip()}"
        for package in ("streamnb", "workers")
        for path in (root / package).rglob("*.py")
        if path.parent not in exempt
        for line in path.read_text().splitlines()
        if question.search(line)
    ]
    assert asking == []
