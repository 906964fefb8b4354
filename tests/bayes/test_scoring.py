import numpy as np
import pytest

from streamnb import Classifier, NoModelError
from tests.states import MIXED_FIELDS, mixed, texts

pytestmark = pytest.mark.filterwarnings("error")

THREE_TO_ONE = [{"label": "a", "kind": "k"}] * 3 + [{"label": "b", "kind": "k"}]


@pytest.mark.parametrize(
    ("prior", "share"),
    [("smoothed", 4 / 6), ("empirical", 3 / 4), ("uniform", 1 / 2), ({"a": 0.1, "b": 0.9}, 0.1)],
)
def test_each_kind_of_prior(prior, share):
    model = Classifier({"kind": "category"}, prior=prior).learn(THREE_TO_ONE)
    assert np.exp(model.pi) == pytest.approx([share, 1 - share])


def test_a_class_that_the_given_prior_omits_keeps_its_share():
    model = Classifier({"kind": "category"}, prior={"a": 0.25, "b": 0.25, "unseen": 0.5})
    model.learn([*THREE_TO_ONE, {"label": "c", "kind": "k"}])
    assert np.exp(model.pi) == pytest.approx([3 / 8, 3 / 8, 2 / 8])


def test_ties_go_to_the_first_label_in_sort_order():
    model = Classifier().learn({"label": "z", "text": "same"}).learn({"label": "m", "text": "same"})
    assert model.predict({"text": "same"}) == "m"


def test_an_event_without_any_field_gets_no_label():
    model = Classifier().learn(texts(50))
    assert model.predict([{"body": "w1"}, {"text": None}]) == [None, None]
    assert model.predict({"text": ""}) in model.classes


def test_an_empty_model_says_so():
    with pytest.raises(NoModelError):
        Classifier().predict({"text": "hello"})


@pytest.mark.parametrize("name", [name for name in MIXED_FIELDS if name != "clicks"])
def test_a_class_without_a_field_scores_like_all_classes_together(name):
    events = [{"label": e["label"], name: e[name], "kind": "k"} for e in mixed(200) if name in e]
    fields = {name: MIXED_FIELDS[name], "kind": "category"}
    model = Classifier(fields).learn([*events, {"label": "none", "kind": "k"}])
    pooled = Classifier(fields).learn([event | {"label": "all"} for event in events])
    probes = [{name: event[name]} for event in events[:20]]
    ours = [scores["none"] - model.pi[-1] for scores in model.joint_log_likelihood(probes)]
    assert ours == pytest.approx([scores["all"] for scores in pooled.joint_log_likelihood(probes)])


def test_a_class_without_the_text_does_not_win_under_auto():
    events = texts(600, signal=0.7)
    model = Classifier({"text": "text", "kind": "category"}).learn(
        events + [{"label": "none", "kind": "k"}] * 5
    )
    assert model.predict(texts(200, seed=1, signal=0.7)).count("none") < 5


def test_a_constant_field_far_from_its_value_does_not_drown_the_others():
    events = [{"label": label, "flat": 0.1, "kind": label} for label in "aab"]
    model = Classifier({"flat": "number", "kind": "category"}).learn(events)
    assert model.probabilities({"flat": 1e6, "kind": "b"}) == pytest.approx(
        model.probabilities({"kind": "b"})
    )


def test_the_largest_values_allowed_give_finite_probabilities():
    events = [
        {"label": c, "x": x, "n": [abs(x), 1], "w": 1e50}
        for c, x in zip("aabb", [1e100, -1e100, 0, 1], strict=True)
    ]
    model = Classifier({"x": "number", "n": "counts"}, weight="w").learn(events)
    assert all(sum(p.values()) == pytest.approx(1) for p in model.probabilities(events))


def test_chunks_agree_with_single_rows():
    events = mixed(5000, classes=60)
    model = Classifier(MIXED_FIELDS).learn(events)
    together, labels = model.probabilities(events), model.predict(events)
    for row in range(0, 5000, 499):
        assert model.probabilities(events[row]) == pytest.approx(together[row])
        assert labels[row] == max(together[row], key=together[row].get)
