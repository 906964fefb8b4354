import json
import math
from decimal import Decimal
from string import Formatter

import msgpack
import numpy as np
import pandas as pd
import pytest

from streamnb import Classifier, EventError
from streamnb.config.section import build
from streamnb.config.service import Config
from streamnb.features.encoder import Encoder
from streamnb.messages.decoder import Decoder
from streamnb.messages.events import Events
from streamnb.messages.parsing import list_items
from streamnb.messages.refusals import Code, Refusal
from tests.states import sums

FIELDS = {
    "text": "text",
    "n": "number",
    "counts": {"type": "counts", "size": 3},
    "flags": {"type": "counts", "family": "bernoulli"},
    "country": {"type": "category", "source": "customer.country"},
}
GOOD = {"label": "a", "text": "fine", "n": 1}


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"label": None}, 'no label: "label" is missing'),
        ({"label": " "}, "the label is empty"),
        ({"label": ["a"]}, "label is ['a'], not a string"),
        ({"label": "x" * 300}, "limits.label_length"),
        ({"label": "\ud83d"}, "not valid Unicode"),
        ({"text": 5}, "text is 5, not a string"),
        ({"text": b"raw"}, "not a string"),
        ({"text": " ".join(map(str, range(200)))}, "limits.features_per_event"),
        (
            {"text": None, "n": math.nan},
            "none of the model's fields: text, n, counts, flags, customer.country",
        ),
        ({"n": "n/a"}, 'n is "n/a", not a number'),
        ({"n": True}, "not a number"),
        ({"n": math.inf}, "must be within"),
        ({"n": 10**400}, "must be within"),
        ({"n": [1, 2]}, "n has 2 numbers, but the field's size is 1"),
        ({"counts": [1, -1, 0]}, "counts has a negative count"),
        ({"counts": [1, 2]}, "counts has 2 numbers, but the field's size is 3"),
        ({"counts": {"a": "1"}}, 'a count of counts is "1", not a number'),
        ({"counts": {"indices": [3], "values": [1]}}, "has the index 3"),
        ({"counts": {"size": 3, "indices": [-1], "values": [1]}}, "indices must be whole numbers"),
        ({"counts": {"size": 3, "indices": [1, 1], "values": [1, 1]}}, "an index twice"),
        ({"counts": {"size": 3, "indices": [1], "values": []}}, "as long as its indices"),
        ({"counts": 4}, "not a list of numbers"),
        ({"flags": {"a": 2}}, "set binary = true"),
        ({"customer": {"country": 1.5}}, "customer.country is 1.5, not a string"),
        ({"w": -1}, "a weight must be from 0"),
        ({"w": math.nan}, "a weight must be from 0"),
        ({"w": 1e300}, "a weight must be from 0"),
        ({"label": "c"}, "one class too many"),
    ],
)
def test_a_bad_event_is_refused_with_its_reason_and_changes_nothing(change, reason):
    model = Classifier(FIELDS, weight="w", limits={"features_per_event": 100, "classes": 2})
    before = sums(model.learn([GOOD, GOOD | {"label": "b"}]).model)
    with pytest.raises(EventError) as refusal:
        model.learn([GOOD, GOOD | change])
    assert str(refusal.value).startswith("event 1: ")
    assert reason in str(refusal.value)
    assert sums(model.model) == before


@pytest.mark.parametrize(
    ("plain", "other"),
    [
        ({"counts": [0, 2, 0]}, {"counts": {"size": 3, "indices": [1], "values": [2]}}),
        ({"counts": [0, 2, 0]}, {"counts": {"1": 2}}),
        ({"counts": [0, 2, 0]}, {"counts": np.array([0, 2, np.nan])}),
        ({"flags": {"a": 1}}, {"flags": {"a": True, "b": False}}),
        ({"customer": {"country": 1}}, {"customer.country": "1"}),
        ({"customer": {"country": True}}, {"customer": {"country": "TRUE"}}),
        ({"n": 2, "label": "7"}, {"n": np.float32(2), "label": np.int64(7)}),
        ({"text": None, "counts": None}, {"text": pd.NA, "counts": pd.NaT}),
        (
            {"customer": {"country": 10115}, "n": 1.5},
            {"customer": {"country": "10115.0"}, "n": Decimal("1.5")},
        ),
        ({"text": None}, {"text": math.nan, "customer": "not a map"}),
    ],
)
def test_the_forms_of_a_value_count_alike(plain, other):
    assert sums(Classifier(FIELDS).learn(GOOD | plain).model) == sums(
        Classifier(FIELDS).learn(GOOD | other).model
    )


def test_true_is_not_the_class_one():
    assert Classifier().learn([{"label": label, "text": "x"} for label in (1, True, 1.0, 1.5)]).classes == [
        "1",
        "1.5",
        "true",
    ]


def decode(*values):
    settings = build(Config, {"limits": {"message_bytes": 100_000, "events_per_list": 3}})
    return Decoder(settings, labeled=True).decode(values)


@pytest.mark.parametrize(
    ("value", "reason"),
    [
        (None, "tombstone"),
        (b"", "empty"),
        (b"hello there", "neither msgpack nor JSON"),
        (b'{"text": ', "not valid JSON"),
        (b'{"text": "\xff"}', "not valid JSON"),
        (msgpack.packb(GOOD)[:-1], "neither msgpack nor JSON"),
        (msgpack.packb(GOOD) + b"x", "neither msgpack nor JSON"),
        (msgpack.packb("text"), "not a map or a list of maps"),
        (b"[1, 2]", "not a map or a list of maps"),
        (b"\0\0\0\0\x07\x02hi", "Schema Registry"),
        (b'{"other": ' + b"[" * 50_000, "nested too deeply"),
        (msgpack.packb([GOOD] * 4), "limits.events_per_list"),
        (json.dumps({"text": "x" * 100_000}).encode(), "limits.message_bytes"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_unreadable_message_leaves_its_neighbours(value, reason):
    decoded = decode(msgpack.packb(GOOD), value, json.dumps(GOOD).encode())
    (refusal,) = decoded.refusals({})
    assert (refusal.message, refusal.index, refusal.stage) == (1, None, "decode")
    assert reason in refusal.reason
    assert decoded.messages.tolist() == [0, 2]
    assert decoded.events.values("text") == ["fine", "fine"]
    assert decoded.is_json[[0, 2]].tolist() == [False, True]


def test_lists_keep_their_places_around_an_item_that_is_no_map():
    odd = msgpack.packb([{"text": "b"}, 5, {"text": "c"}])
    decoded = decode(b'\xef\xbb\xbf {"text": "a", "n": NaN}', odd, b"[]", b'[{"text": "d"}]')
    assert decoded.events.values("text") == ["a", "b", "c", "d"]
    assert (decoded.messages.tolist(), decoded.places.tolist()) == ([0, 1, 1, 3], [-1, 0, 2, 0])
    assert [(r.message, r.index) for r in decoded.refusals({2: "why"})] == [(1, 1), (1, 2)]
    assert decoded.empty_lists == [2]
    assert list(map(msgpack.unpackb, list_items(odd))) == [{"text": "b"}, 5, {"text": "c"}]


def test_a_long_list_of_empty_events_is_refused_whole():
    lists = [msgpack.packb([event] * 2000) for event in ({}, {"x": 1})]
    decoded = Decoder(build(Config, {}), labeled=True).decode(lists)
    assert decoded.events.count == 2000
    assert [(refusal.message, refusal.index) for refusal in decoded.refusals({})] == [(0, None)]


def test_a_key_that_json_escapes_is_read():
    settings = build(Config, {"model": {"fields": {'say "hi"': "text"}}})
    decoded = Decoder(settings, labeled=False).decode([json.dumps({'say "hi"': "hello"}).encode()])
    assert decoded.events.values('say "hi"') == ["hello"]


@pytest.mark.parametrize("key", ["label", "text", "kind"])
@pytest.mark.parametrize("value", [10**5000, [10**5000]], ids=["alone", "listed"])
def test_an_integer_too_long_to_write_is_refused(key, value):
    with pytest.raises(EventError, match="a huge integer"):
        Classifier({"text": "text", "kind": "category"}).learn({"label": 1, "kind": 1, key: value})


def test_an_explanation_can_be_encoded_whatever_a_category_holds():
    model = Classifier({"kind": "category"}).learn(
        [{"label": 1, "kind": "a\ud800"}, {"label": 2, "kind": "b"}]
    )
    assert model.explain({"kind": "a\ud800"}).contributions[0].feature == "a?"


@pytest.mark.parametrize("code", Code)
def test_no_detail_reaches_or_steers_the_redacted_form(code):
    names = [name for _, name, _, _ in Formatter().parse(code.template) if name and name != "field"]
    refusal = Refusal(code, "amount", **dict.fromkeys(names, 4111))
    assert ("4111" in str(refusal).replace(",", "")) == bool(names)
    assert refusal.redacted == Refusal(code, "amount").redacted
    assert not [name for name in names if "{" + name in refusal.redacted]


@pytest.mark.parametrize("written", ["limits.classes", "the schema 1", "x, not a map", "{field}"])
def test_a_sender_cannot_choose_the_redacted_form_or_the_metric(written):
    encoder = Encoder(build(Config, {"model": {"fields": FIELDS}}).settings)
    events = Events.of([{"counts": {written: -1}}, {"n": written}])
    refused = encoder.rows(events, {})[1]
    assert [(refused[row].redacted, refused[row].code.metric_reason) for row in (0, 1)] == [
        ("counts: has a negative count", "bad_value"),
        ("n: not a number", "bad_value"),
    ]
    assert all(written in str(refusal) for refusal in refused.values())
