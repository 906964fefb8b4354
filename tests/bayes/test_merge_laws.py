import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from streamnb import Classifier, ConfigError, FormatError
from streamnb.bayes import state, wire
from streamnb.bayes.arrays import Floats
from streamnb.bayes.delta import Delta
from streamnb.bayes.model import Model
from tests.bayes import strategies
from tests.states import MIXED_FIELDS, assert_same_probabilities, assert_same_sums, mixed, sums, texts

pytestmark = pytest.mark.filterwarnings("error")
every_family = pytest.mark.parametrize("family", strategies.FAMILIES)


def fit(family, events):
    return Classifier(strategies.fields(family), weight="w").learn(events)


@every_family
@settings(max_examples=25)
@given(st.data())
def test_any_split_order_and_grouping_gives_the_single_fit(family, data):
    a, b, c = (data.draw(strategies.events(family)) for _ in range(3))
    whole = fit(family, a + b + c)
    left_first = fit(family, a).merge(fit(family, b)).merge(fit(family, c))
    right_first = fit(family, a).merge(fit(family, b).merge(fit(family, c)))
    commuted = fit(family, c).merge(fit(family, a)).merge(fit(family, b))
    with_identity = fit(family, []).merge(whole).merge(fit(family, []))
    batched = fit(family, b).learn(c).learn(a)
    for other in left_first, right_first, commuted, with_identity, batched:
        assert_same_sums(other.model, whole.model)
        if a + b + c:
            assert_same_probabilities(other, whole, a + b + c, 1e-6)


@every_family
@settings(max_examples=15)
@given(st.data())
def test_a_weight_is_that_many_copies_and_zero_is_none(family, data):
    events = data.draw(strategies.events(family, w=st.integers(0, 3)))
    copies = [event | {"w": 1} for event in events for _ in range(event["w"])]
    assert sums(fit(family, events).model) == pytest.approx(sums(fit(family, copies).model))


def test_a_table_that_grows_many_times_counts_like_a_dictionary():
    events = texts(30_000, classes=40, vocabulary=50_000)
    model = Classifier({"text": {"type": "text", "family": "multinomial"}})
    for first, stop in (0, 10), (10, 300), (300, 301), (301, 30_000):
        model.learn(events[first:stop])
    expected = {}
    for event in events:
        for word in event["text"].split():
            expected[event["label"], word] = expected.get((event["label"], word), 0) + 1
    cells = [value for place, value in sums(model.model).items() if len(place) == 3]
    assert sorted(cells) == sorted(expected.values())
    assert model.model.state.features == len({word for _, word in expected})


def test_stored_pieces_add_up_to_the_state(monkeypatch):
    monkeypatch.setattr(state, "PIECE_CELLS", 50)
    model = Classifier(MIXED_FIELDS).learn(mixed(400)).model
    pieces = [wire.encode(piece) for piece in model.state.pieces()]
    copy = Model(model.settings)
    for piece in pieces:
        copy.merge(wire.check_delta(wire.decode(piece, Delta)))
    assert len(pieces) > 20
    assert sums(copy) == sums(model)


@pytest.mark.parametrize("last", [0, 255, 256, 65_536, 2**32, 0.5, -1, 1e300])
def test_stored_sums_come_back_exactly(last):
    sums = np.append(np.ones(300), last)
    stored = wire.encode(sums)
    assert wire.decode(stored, Floats).tolist() == sums.tolist()
    assert (len(stored) < sums.nbytes) == (last in (0, 255, 256, 65_536))


def test_cached_terms_follow_learning():
    events = mixed(600)
    model = Classifier(MIXED_FIELDS)
    for first in range(0, 600, 2):
        model.learn(events[first : first + 2]).predict(events[:5])
    assert_same_probabilities(model, Classifier(MIXED_FIELDS).learn(events), events[:50])


def test_states_that_count_differently_do_not_merge():
    with pytest.raises(ConfigError, match=r"text\.ngrams"):
        Classifier({"text": {"type": "text", "ngrams": 1}}).merge(Classifier())
    short, long = (Classifier({"x": "number"}).learn({"label": "a", "x": x}) for x in ([1, 2], [1, 2, 3]))
    with pytest.raises(ConfigError, match="size"):
        short.merge(long)
    assert short.model.state.examples == 1


@pytest.mark.parametrize(
    "part",
    [
        {"type": "unheard of"},
        {"type": ["moments"]},
        {"type": "gaussian", "mean": np.zeros((1, 1)), "variance": np.ones((1, 1))},
        {"type": "moments", "moments": np.zeros((2, 1, 1, 3), np.int64)},
        {"type": "moments", "moments": np.zeros((2, 2, 1, 3))},
        {"type": "moments", "moments": {"type": "moments"}},
        np.zeros(3),
    ],
)
def test_stored_sums_that_no_family_wrote_are_refused(part):
    def read(part):
        stored = wire.encode({"labels": ["a"], "weights": np.ones((2, 1)), "fields": {"x": part}})
        return wire.check_delta(wire.decode(stored, Delta))

    assert read({"type": "moments", "moments": np.zeros((2, 1, 1, 3))}).fields["x"].size == 1
    with pytest.raises(FormatError, match="damaged"):
        read(part)
