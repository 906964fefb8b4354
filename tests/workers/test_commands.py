import gzip
import json
import re

import pytest

from tests.servers import free_port
from tests.states import texts


def test_help_lists_the_commands_in_the_order_of_first_use(embedded):
    listed = re.findall(r"^  (\w+)  ", embedded.cli("--help").stdout, re.M)
    assert listed[:5] == ["demo", "init", "learn", "predict", "evaluate"]


def test_learn_then_predict_in_input_order(embedded):
    train, test = texts(500), texts(30, seed=1)
    (embedded.folder / "a.jsonl.gz").write_bytes(
        gzip.compress("\n".join(map(json.dumps, train[:200])).encode())
    )
    done = embedded.cli("learn", "a.jsonl.gz", "-", input="\n".join(map(json.dumps, train[200:])))
    assert "embedded" in done.stderr
    assert done.stdout == ""
    answers = embedded.lines("predict", embedded.write("test.jsonl", test), "--top", "all")
    assert [answer["probabilities"] for answer in answers] == [
        pytest.approx(p) for p in embedded.fit(train).probabilities(test)
    ]

    embedded.configure(model={"smoothing": 0.01})
    answers = embedded.lines("predict", "test.jsonl", "--top", "all", "--explain")
    assert [answer["probabilities"] for answer in answers] == [
        pytest.approx(p) for p in embedded.fit(train).probabilities(test)
    ]
    assert all(answer["explanation"]["contributions"] for answer in answers)


def test_a_bad_row_is_reported_by_line_and_the_others_count(embedded):
    (embedded.folder / "rows.jsonl").write_text(
        '{"label": "a", "text": "x"}\nnot json\n\n{"label": "b", "text": 5}\n{"label": "b", "text": "y"}\n'
    )
    reported = embedded.cli("learn", "rows.jsonl", status=1).stderr
    assert re.findall(r"rows.jsonl, line (\d)", reported) == ["2", "4"]
    assert embedded.status()["examples"] == 2
    assert [answer["id"] for answer in embedded.lines("predict", "rows.jsonl", status=1)] == [1, 5]


def test_tail_shows_dead_letters_with_their_reasons(embedded):
    embedded.send("labeled", [b"\xff\x1b[31m", {"label": "a", "text": [1]}], partition=0)
    embedded.cli("trainer", "--drain")
    first, second = embedded.lines("tail", "dead-letters", "--from-start", "--drain")
    assert (first["offset"], first["stage"], second["value"]) == (0, "decode", {"label": "a", "text": [1]})
    assert second["reason"] == "text is [1], not a string"
    assert embedded.lines("tail", "dead-letters", "--drain") == []


def test_evaluate_touches_no_stored_model(embedded):
    embedded.write("train.jsonl", texts(400, signal=0.8))
    embedded.write("test.jsonl", texts(70, seed=1, signal=0.8))
    for options, rows in (["--test", "test.jsonl"], 70), (["--ordered"], 399):
        (report,) = embedded.lines("evaluate", "train.jsonl", "--json", *options)
        assert report["rows"] == rows
        assert report["accuracy"] > 0.9 > 0.4 > report["baseline"]
        assert {"macro_f1", "log_loss", "ece"} <= report.keys()
    assert "held out" in embedded.cli("evaluate", "train.jsonl").stdout
    assert not (embedded.folder / ".streamnb").exists()


def test_labels_reach_the_terminal_as_text(embedded):
    label = "[bold]\x1b[2Jx"
    embedded.cli(
        "learn", embedded.write("rows.jsonl", [{"label": label, "text": "odd"}, {"label": "b", "text": "y"}])
    )
    for command in ["status"], ["model", "inspect"]:
        assert r"[bold]\x1b[2Jx" in embedded.cli(*command).stdout


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["predict", "-"], 1, "learned nothing yet"),
        (["learn", "missing.jsonl"], 2, "missing.jsonl"),
        (["status", "--config", "missing.toml"], 2, "missing.toml"),
        (["status", "--kafka", "127.0.0.1:PORT"], 2, "Kafka is set but Redis is not"),
        (["--redis", "redis://:hunter2@127.0.0.1:PORT", "merger"], 1, "Redis at 127.0.0.1:"),
        (["predict", "-", "--top", "most"], 2, "scorer.top"),
        (["send", "-"], 2, "--to"),
    ],
)
def test_a_mistake_gets_a_plain_message(embedded, arguments, status, message):
    done = embedded.cli(
        *(word.replace("PORT", str(free_port())) for word in arguments), status=status, input=""
    )
    assert message in done.stderr
    assert "hunter2" not in done.stderr


def test_the_demo_says_that_it_is_synthetic_and_learns(embedded):
    done = embedded.cli("demo", "--seconds", 5)
    before, after = map(float, re.search(r"synthetic.* from ([\d.]+)% to ([\d.]+)%", done.stdout).groups())
    assert after > before
    assert not (embedded.folder / ".streamnb").exists()
