"""Small models with known answers: textbook figures, Spark MLlib's output, and faults seen in other libraries."""

import json
from pathlib import Path

import numpy as np
import pytest

from streamnb import Classifier

CASES = json.loads(Path(__file__).with_name("cases.json").read_text())


def at_once(case):
    return Classifier(**case["model"]).learn(case["train"])


def row_by_row(case):
    model = Classifier(**case["model"])
    for event in reversed(case["train"]):
        model.learn(event)
    return model


def merged_from_three(case):
    first, second, third = (Classifier(**case["model"]).learn(case["train"][i::3]) for i in range(3))
    return first.merge(second.merge(third))


@pytest.mark.parametrize("fit", [at_once, row_by_row, merged_from_three])
@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_reference_case(case, fit):
    model = fit(case)
    assert model.probabilities(case["events"]) == [pytest.approx(p, abs=1e-6) for p in case["probabilities"]]
    if "joint_log_likelihood" in case:
        expected = [pytest.approx(scores, abs=1e-6) for scores in case["joint_log_likelihood"]]
        assert model.joint_log_likelihood(case["events"]) == expected
    if "pi" in case:
        np.testing.assert_allclose(model.pi, case["pi"], atol=1e-6, rtol=0)
    if "theta" in case:
        np.testing.assert_allclose(np.asarray(model.theta["x"]), case["theta"], atol=1e-6, rtol=0)
