import copy
import io
import pickle
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import joblib
import numpy as np
import pandas as pd
import pytest

from streamnb import Classifier, ConfigError, EventError, FormatError, NoModelError
from streamnb.journal import export
from streamnb.messages import python_events
from tests.deployment import WORDS
from tests.states import assert_same_sums

MIXED = {**WORDS, "plan": "category", "seats": "category", "paid": "category", "amount": "number"}
EVENTS = [
    {"label": "a", "text": "NA refund", "plan": "pro", "seats": 2**60 + 1, "paid": True, "amount": 3},
    {"label": "b", "plan": "free", "paid": False, "amount": 8},
    {"label": "a", "text": "", "seats": 2**60 + 3, "amount": 5},
    {"label": "b", "text": "crash", "plan": "pro", "seats": 2**60 + 1, "paid": False},
]


def texts(count):
    return [{"label": "abc"[i % 3], "text": f"w{i % 3} w{i % 7} v{i % 50}"} for i in range(count)]


def frame_of(events, **dtypes):
    columns = dict.fromkeys(key for event in events for key in event)
    return pd.DataFrame(
        {key: pd.Series([event.get(key) for event in events], dtype=object) for key in columns}
    ).astype(dtypes)


@pytest.fixture
def small_batches(monkeypatch):
    monkeypatch.setattr(python_events, "BATCH_EVENTS", 3)


@pytest.mark.parametrize(
    "dtypes",
    [
        {},
        {"text": "string", "seats": "Int64", "paid": "boolean", "amount": "Float32", "label": "string"},
        {"text": "category", "plan": "category", "seats": "category", "label": "category", "amount": float},
        {"text": "string[pyarrow]", "seats": "int64[pyarrow]", "paid": "bool[pyarrow]", "amount": "Int8"},
    ],
)
def test_a_frame_is_its_rows_as_dicts(dtypes, small_batches):
    frame = frame_of(EVENTS, **dtypes).set_axis(list("wxyz"))
    model, expected = Classifier(MIXED).learn(frame), Classifier(MIXED).learn(EVENTS)
    assert_same_sums(model.model, expected.model)
    assert model.predict(frame).to_dict() == dict(zip("wxyz", expected.predict(EVENTS), strict=True))
    table = model.probabilities(frame)
    for index, event, explanation in zip("wxyz", EVENTS, model.explain(frame), strict=True):
        assert table.loc[index].to_dict() == pytest.approx(expected.probabilities(event))
        assert model.probabilities(frame.loc[index]) == pytest.approx(expected.probabilities(event))
        assert explanation.margin == pytest.approx(expected.explain(event).margin)


@pytest.mark.parametrize("zone", [None, "Asia/Tokyo"])
def test_a_datetime_column_gives_the_event_times(zone):
    times = pd.to_datetime(["2024-01-01", "2024-01-03"])
    frame = pd.DataFrame({"label": ["a", "b"], "text": "x", "at": times})
    if zone:
        frame["at"] = times.tz_localize(UTC).tz_convert(zone)
    model = Classifier(WORDS, time="at", half_life="1d").learn(frame).model
    assert model.class_weights.tolist() == [0.25, 1]
    assert model.state.latest_s == datetime(2024, 1, 3, tzinfo=UTC).timestamp()
    frame.loc[0, "at"] = pd.NaT
    assert Classifier(WORDS, time="at", half_life="1d").learn(frame).model.class_weights[0] == 1


@pytest.mark.parametrize(
    ("events", "message"),
    [
        (
            pd.DataFrame({"label": ["a", np.nan], "text": "x"}, ["p", "q"]),
            'index "q": the event has no label',
        ),
        (pd.DataFrame([["a", "x", "y"]], columns=["label", "text", "text"]), 'two columns named "text"'),
        (pd.Series(["free prize"]), "to_frame"),
        ("free prize", 'not "free prize"'),
        (None, "not None"),
        ([*texts(4), "x"], 'event 4: an event is a dict .* not "x"'),
        (iter([*texts(10), {"label": "new", "text": 5}]), "event 10: text is 5"),
    ],
)
def test_a_refusal_names_its_place_and_nothing_is_learned(events, message, small_batches):
    model = Classifier(WORDS).learn(texts(2))
    with pytest.raises(EventError, match=message):
        model.learn(events)
    assert_same_sums(model.model, Classifier(WORDS).learn(texts(2)).model)


def test_a_generator_is_learned_without_holding_its_events(small_batches):
    class Tracked(dict):
        pass

    references, most_alive = [], 0

    def stream():
        nonlocal most_alive
        for event in map(Tracked, texts(60)):
            references.append(weakref.ref(event))
            most_alive = max(most_alive, sum(reference() is not None for reference in references))
            yield event

    streamed, one_by_one = Classifier(WORDS).learn(stream()), Classifier(WORDS)
    for event in texts(60):
        one_by_one.learn(event)
    assert_same_sums(streamed.model, one_by_one.model)
    assert most_alive <= 6


def test_nothing_gives_nothing():
    with pytest.raises(NoModelError, match="Call `learn` first"):
        Classifier().learn([]).predict({"text": "x"})
    model = Classifier(WORDS).learn(texts(3))
    assert model.predict([]) == model.probabilities(iter([])) == model.explain([]) == []
    assert model.probabilities(pd.DataFrame({"text": []})).shape == (0, 3)


def through_file(model, folder):
    model.save(folder / "model.snb")
    assert export.read(folder / "model.snb").classes == model.classes
    return Classifier.load(folder / "model.snb")


def through_joblib(model, _):
    joblib.dump(model, file := io.BytesIO())
    return joblib.load(io.BytesIO(file.getvalue()))


@pytest.mark.parametrize("copied", [through_file, through_joblib, lambda model, _: copy.deepcopy(model)])
def test_a_copy_answers_alike_and_learns_on_alone(copied, tmp_path):
    assert copied(Classifier(), tmp_path).classes == []
    model = Classifier(labels={"rename": {"c": "b"}}).learn(texts(90))
    twin = copied(model, tmp_path)
    assert twin.probabilities(texts(9)) == [pytest.approx(one) for one in model.probabilities(texts(9))]
    twin.learn({"label": "d", "text": "new"})
    assert (model.classes, twin.classes) == (["a", "b"], ["a", "b", "d"])


def test_a_pickle_holds_the_exported_format_and_no_internals():
    pickled = pickle.dumps(Classifier(WORDS).learn(texts(3)))
    assert b"streamnb model\n" in pickled
    assert b"streamnb.bayes" not in pickled


def test_another_file_is_not_loaded(tmp_path):
    (tmp_path / "model").write_bytes(pickle.dumps({}))
    with pytest.raises(FormatError, match="not a model"):
        Classifier.load(tmp_path / "model")


def test_the_repr_says_what_was_learned():
    model = Classifier(WORDS).learn(texts(3))
    assert repr(model) == "<Classifier of text: multinomial; examples: 3, classes: 3, features: 6>"


def test_threads_see_whole_versions_while_others_learn():
    model = Classifier(WORDS).learn({"label": "first", "text": "x"})

    def work(thread):
        for i in range(60):
            model.learn([{"label": f"{thread}-{i}-{side}", "text": "x"} for side in "ab"])
            answer = model.probabilities({"text": "x"})
            assert len(answer) % 2 == 1
            assert answer["first"] == pytest.approx(1 / len(answer))

    interval_s = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(work, range(4)))
    finally:
        sys.setswitchinterval(interval_s)
    assert len(model.classes) == 481


def test_settings_may_be_numpy_numbers_and_name_classes_by_number():
    model = Classifier(WORDS, smoothing=np.float64(0.5), prior={0: np.float32(0.25), np.int64(1): 0.75})
    model.learn([{"label": 0, "text": "a"}, {"label": 1, "text": "b"}])
    assert model.probabilities({"text": "a"})["0"] == pytest.approx(0.5)


def of_classes(labels, x=1.0, **settings):
    events = [{"label": label, "text": "hi", "x": x} for label in labels]
    return Classifier({"text": "text", "x": "number"}, **settings).learn(events)


@pytest.mark.parametrize(
    ("own", "theirs", "message"),
    [
        ({"labels": "ab", "limits": {"classes": 3}}, {"labels": "bcd"}, "4 classes, and limits.classes is 3"),
        ({"labels": "a", "limits": {"label_length": 2}}, {"labels": ["long"]}, "label_length is 2"),
        (
            {"labels": range(64), "x": None},
            {"labels": ["new"], "x": [0.0] * 65_536},
            "65 classes, and their number fields' sizes allow 64",
        ),
        ({"labels": range(65), "x": None}, {"labels": [0], "x": [0.0] * 65_536}, "sizes allow 64"),
    ],
)
def test_a_merge_beyond_the_limits_is_refused_and_changes_nothing(own, theirs, message):
    model = of_classes(**own)
    with pytest.raises(ConfigError, match=message):
        model.merge(of_classes(**theirs))
    assert_same_sums(model.model, of_classes(**own).model)
    assert model.model.sizes == of_classes(**own).model.sizes


def test_a_merge_may_reach_the_limit_with_allowed_classes_only():
    assert of_classes("ab", limits={"classes": 3}).merge(of_classes("bc")).classes == ["a", "b", "c"]
    model = Classifier({"text": "text", "x": "number"}, labels={"allowed": ["a", "b"]})
    with pytest.raises(ConfigError, match=r"not in labels\.allowed"):
        model.merge(of_classes("ac"))
    assert model.merge(of_classes("b")).classes == ["b"]
