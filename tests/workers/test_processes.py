"""The whole pipeline, as separate processes."""

import signal

import numpy as np
import pytest
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.naive_bayes import MultinomialNB

from tests.states import MIXED_FIELDS, mixed, texts
from tests.waiting import wait_for


def test_three_trainers_and_two_scorers_give_scikit_learns_probabilities(anywhere):
    anywhere.configure(model={"prior": "empirical"}, scorer={"top": "all"}, trainer={"batch_messages": 300})
    train, test = texts(9000, classes=20, vocabulary=3000), texts(900, seed=1, classes=20, vocabulary=3000)
    anywhere.cli("send", anywhere.write("train.jsonl", train), "--to", "labeled")
    anywhere.cli(
        "send", anywhere.write("test.jsonl", [e | {"id": i} for i, e in enumerate(test)]), "--to", "events"
    )
    anywhere.cli("run", "--trainers", 3, "--scorers", 2, "--drain")

    words = CountVectorizer()
    theirs = MultinomialNB().fit(words.fit_transform([e["text"] for e in train]), [e["label"] for e in train])
    answers = {
        answer["id"]: answer for answer in anywhere.lines("tail", "predictions", "--from-start", "--drain")
    }
    ours = [[answers[i]["probabilities"][label] for label in theirs.classes_] for i in range(len(test))]
    np.testing.assert_allclose(
        ours, theirs.predict_proba(words.transform([e["text"] for e in test])), atol=1e-9, rtol=0
    )
    (status,) = anywhere.lines("status", "--json")
    assert (status["examples"], status["lag"], status["event_lag"], status["dead_letters"]) == (9000, 0, 0, 0)
    assert status["features"] == len(words.vocabulary_)
    assert status["classes"] == dict(zip(theirs.classes_, theirs.class_count_, strict=True))


def test_a_trainer_and_the_merger_killed_mid_stream_leave_the_same_counts(anywhere):
    anywhere.configure(model={"fields": MIXED_FIELDS}, trainer={"batch_messages": 50})
    events = mixed(15_000)
    anywhere.send("labeled", events)
    trainer, merger = anywhere.start("trainer"), anywhere.start("merger")
    anywhere.wait_for_examples(500)
    trainer.kill()
    merger.kill()
    assert anywhere.status()["lag"] > 0
    anywhere.configure(trainer={"batch_messages": 700})
    restarted = anywhere.start("trainer"), anywhere.start("merger")
    anywhere.wait_for_examples(len(events))
    anywhere.assert_learned(events)
    for process in restarted:
        process.terminate()
    assert [process.wait(20) for process in restarted] == [0, 0]


def test_a_live_pipeline_learns_and_answers_then_stops_on_a_signal(on_kafka):
    on_kafka.configure(model={"fields": {"text": "text"}})
    on_kafka.send("events", [{"id": "early", "text": "w1"}])
    run = on_kafka.start("run")
    on_kafka.cli("learn", on_kafka.write("train.jsonl", texts(3000)))
    assert on_kafka.model().terms.tuning.blends
    assert wait_for(on_kafka.predictions, 30, "the event that waited for a model")[0]["id"] == "early"
    on_kafka.cli(
        "learn", on_kafka.write("more.jsonl", [{"label": "late", "text": f"parrot p{i}"} for i in range(50)])
    )

    def answers_with_the_new_class():
        on_kafka.send("events", [{"text": "parrot"}])
        return any(answer["label"] == "late" for answer in on_kafka.predictions())

    wait_for(answers_with_the_new_class, 30, "the scorer to follow")
    run.send_signal(signal.SIGTERM)
    assert run.wait(30) == 0
    assert "Traceback" not in run.log.read_text()


@pytest.mark.parametrize("role", ["trainer", "merger", "scorer", "run"])
def test_a_worker_that_would_fold_differently_names_the_setting(embedded, role):
    embedded.cli("learn", embedded.write("train.jsonl", texts(10)))
    embedded.configure(model={"fields": {"text": {"type": "text", "family": "multinomial", "ngrams": 2}}})
    assert "model.fields.text.ngrams is 2 here, but 1" in embedded.cli(role, status=2).stderr
