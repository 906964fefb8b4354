"""The bound that docs/retraining.md gives for unlearning from a Gaussian field."""

import numpy as np
import pytest

from streamnb import Classifier


@pytest.mark.parametrize(
    ("kept", "removed", "mean", "distance"),
    [(1000, 1000, 0, 0), (100, 100_000, 0, 0), (1000, 1, 0, 1e6), (1000, 1, 0, 1e9), (1000, 1000, 1e6, 0)],
)
def test_the_error_is_relative_to_all_that_was_added(kept, removed, mean, distance):
    random = np.random.default_rng(0)
    good, bad = random.normal(mean, 1, kept), random.normal(mean + distance, 1, removed)
    added = random.permutation(np.concatenate([good, bad]))
    model = Classifier({"x": "number"})
    for part in np.array_split(added, 7):
        model.learn([{"label": "a", "x": x} for x in part.tolist()])
    model.learn([{"previous_label": "a", "x": x} for x in bad.tolist()])
    weight, _, m2 = (moment.item() for moment in model.model.view.fields["x"].net())
    assert weight == kept
    gross = len(added) * added.std() * (added.std() + abs(added.mean()))
    assert abs(m2 - kept * good.var()) <= 1e-14 * gross
