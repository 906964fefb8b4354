"""A user's own decoder, and the predictions' encoding."""

import json
import struct

import msgpack
import pytest

from streamnb.errors import StreamnbError, UnavailableError
from streamnb.messages.parsing import is_json
from tests.messages.test_schemas import decode
from workers.merger.worker import Merger
from workers.scorer.worker import Scorer
from workers.trainer.worker import Trainer

LENIENT = """
def read(value):
    lines = [line.split(b",") for line in value.splitlines()]
    return [{"label": cells[0].decode() if cells[1:] else None, "text": cells[-1].decode()} for cells in lines]
"""
OUTCOMES = {
    b"good": {"text": "a"},
    b"nothing": [],
    b"none": None,
    b"brace": ord("{"),
    b"object": {"text": object()},
    b"short": struct.error("too short"),
    b"away": ConnectionRefusedError(),
    b"bug": NameError("name 'x' is not defined"),
}


def act(value):
    if isinstance(OUTCOMES[value], Exception):
        raise OUTCOMES[value]
    return OUTCOMES[value]


def test_a_decoder_in_the_working_folder_never_sees_streamnbs_own_messages(embedded):
    (embedded.folder / "lines.py").write_text(LENIENT)
    embedded.configure(messages={"decoder": "lines:read"})
    embedded.send("labeled", [b"spam,win a prize\nno label\nham,lunch", b"spam,\xff"])
    own = [{"label": "ham", "text": "sent, as it is"}, {"label": "ham", "text": "learned, as it is"}]
    embedded.cli("send", embedded.write("sent.jsonl", own[:1]), "--to", "labeled", "--as", "json")
    embedded.cli("learn", embedded.write("learned.jsonl", own[1:]))
    embedded.assert_learned(
        [{"label": "spam", "text": "win a prize"}, {"label": "ham", "text": "lunch"}, *own]
    )

    letters = {letter.value: dict(letter.headers) for letter in embedded.messages("dead_letters")}
    item, whole = letters.pop(msgpack.packb({"label": None, "text": "no label"})), letters.pop(b"spam,\xff")
    assert not letters
    assert (item["__streamnb.errors.index"], item["__streamnb.plain"]) == (b"1", b"1")
    assert b"UnicodeDecodeError" in whole["__streamnb.errors.exception.message"]
    assert "__streamnb.plain" not in whole


def test_what_a_decoder_cannot_read_is_refused_alone():
    values = [b"none", b"good", b"brace", b"object", b"short", b"nothing", None, b"good"]
    decoded = decode(values, decoder=f"{__name__}:act")
    assert decoded.messages.tolist() == [1, 7] and not decoded.empty_lists
    words = {
        0: "None, not a map",
        2: "123, not a map",
        3: "no event can hold",
        4: "too short",
        6: "tombstone",
    }
    assert [r.message for r in decoded.unreadable if words[r.message] in r.reason] == list(words)


def test_an_outage_or_a_bug_in_a_decoder_is_no_refusal():
    with pytest.raises(UnavailableError):
        decode([b"away"], decoder=f"{__name__}:act")
    with pytest.raises(StreamnbError, match="is broken: NameError"):
        decode([b"bug"], decoder=f"{__name__}:act")


def test_a_decoder_may_serve_one_topic():
    assert decode([b'{"text": "a"}'], decoder={"events": f"{__name__}:act"}).events.count == 1
    assert decode([b"good"], decoder={"labeled": f"{__name__}:act"}).events.count == 1


@pytest.mark.parametrize("listed", [False, True])
@pytest.mark.parametrize(
    ("form", "as_json"), [("same", [False, True]), ("json", [True, True]), ("msgpack", [False, False])]
)
def test_the_scorer_answers_in_the_chosen_format(embedded, form, as_json, listed):
    embedded.configure(scorer={"format": form})
    embedded.send("labeled", [{"label": "a", "text": "x"}])
    event = [{"id": 7, "text": "x"}] if listed else {"id": 7, "text": "x"}
    headers = [[("TraceParent", b"t"), ("cookie", b"c")], None]
    embedded.send("events", [event, json.dumps(event).encode()], keys=[b"", b""], headers=headers)
    embedded.drain(Trainer, Merger, Scorer)
    replies = embedded.messages("predictions")
    assert [is_json(reply.value) for reply in replies] == as_json
    assert [(reply.key, list(reply.headers)) for reply in replies] == [
        (b"", [("TraceParent", b"t")]),
        (b"", []),
    ]
    assert [(one["id"], one["label"]) for one in embedded.predictions()] == [(7, "a")] * 2
