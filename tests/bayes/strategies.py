"""Hypothesis strategies: one kind of field for each family, and labeled events that have it."""

from hypothesis import strategies as st

_WORDS = st.lists(st.sampled_from(["a", "b", "c", "dog", "é", "字", "!"]), max_size=6).map(" ".join)
_NUMBER = st.integers(-4000, 4000).map(lambda n: n / 7)
_COUNTS = st.dictionaries(st.sampled_from("pqrs"), st.integers(0, 50).map(lambda n: n / 10), max_size=3)

FAMILIES = {
    "auto": ("text", _WORDS),
    "multinomial text": ({"type": "text", "family": "multinomial", "ngrams": 3}, _WORDS),
    "complement text": ({"type": "text", "family": "complement"}, _WORDS),
    "bernoulli text": ({"type": "text", "family": "bernoulli"}, _WORDS),
    "multinomial counts": ("counts", _COUNTS),
    "bernoulli list": (
        {"type": "counts", "family": "bernoulli"},
        st.lists(st.integers(0, 1), min_size=3, max_size=3),
    ),
    "gaussian": ("number", _NUMBER),
    "gaussian list": ("number", st.tuples(_NUMBER, st.none() | _NUMBER).map(list)),
    "binned": ({"type": "number", "family": "binned"}, st.tuples(_NUMBER, st.none() | _NUMBER).map(list)),
    "categorical": ("category", st.sampled_from(["red", "green", 1, True])),
}
LABELS = st.sampled_from(["a", "b", "c", 1])


def fields(family):
    return {"x": FAMILIES[family][0], "kind": "category"}


def events(family, min_size=0, **more):
    event = {
        "label": LABELS,
        "x": st.none() | FAMILIES[family][1],
        "kind": st.sampled_from("uv"),
        "w": st.sampled_from([1, 1, 2, 0.1, 0.7, 33.3]),
    }
    return st.lists(st.fixed_dictionaries(event | more), min_size=min_size, max_size=9)
