"""A later release with better defaults leaves a model as it was born, until a reset."""

import pytest
from msgspec.structs import replace

from streamnb import Client
from streamnb.config.families import FAMILIES
from streamnb.errors import ConfigError
from tests.states import assert_same_sums, texts
from workers.merger.worker import Merger
from workers.scorer.worker import Scorer
from workers.trainer.worker import Trainer

from .steps import catch_up, change, model, teach


def ngrams(deployment):
    return deployment.model().settings.model.fields["text"].ngrams


def upgrade(deployment, monkeypatch):
    """To a release in which text counts up to three words."""
    for name, traits in FAMILIES.items():
        monkeypatch.setitem(FAMILIES, name, replace(traits, ngrams=3))
    deployment.configure()
    assert deployment.config.model.fields["text"].ngrams == 3


@pytest.mark.parametrize("fields", [{}, {"text": "text"}])
def test_workers_and_clients_go_on_and_a_reset_adopts_the_new_default(both, monkeypatch, fields):
    both.configure(model={"fields": fields})
    first, second, third = teach(both, texts(30)), texts(10, 1), texts(10, 2)
    expected = both.fit(first + second + third)
    upgrade(both, monkeypatch)
    teach(both, second)
    with Client(both.folder / "streamnb.toml") as client:
        client.learn(third)
        catch_up(both)
        assert_same_sums(both.model(), expected.model)
        assert client.predict(first[0]).label == expected.predict(first[0])
    both.send("events", [first[0]])
    both.drain(Scorer)
    assert [answer["label"] for answer in both.predictions()] == [expected.predict(first[0])]
    change(both, "reset")
    assert ngrams(both) == 3
    both.assert_learned(first + second + third)


def test_a_snapshot_or_an_export_brings_its_own_values(embedded, monkeypatch):
    teach(embedded, texts(30))
    model(embedded, "snapshot", "before")
    model(embedded, "export", "model.nb")
    upgrade(embedded, monkeypatch)
    for arguments in ["restore", "before"], ["import", "model.nb"]:
        change(embedded, "reset")
        assert ngrams(embedded) == 3
        change(embedded, *arguments)
        teach(embedded, texts(5, 1))
        assert ngrams(embedded) == 1


def test_commands_read_files_as_the_model_was_born(embedded):
    fields = {"body": {"type": "text", "family": "multinomial", "source": "text"}, "n": "number"}
    embedded.configure(model={"fields": fields, "label": "team", "weight": "w"})
    rows = [{"team": team, "text": team, "n": n, "w": 2} for n, team in enumerate("abab")]
    teach(embedded, rows)
    expected = embedded.fit(2 * rows).model
    embedded.tables["model"] = {"name": embedded.config.model.name, "fields": {"body": "text", "n": "number"}}
    embedded.configure()
    (embedded.folder / "rows.csv").write_text("team,text,n,w\na,a,0,2\nb,b,1,2\na,a,2,2\nb,b,3,2\n")
    embedded.cli("learn", "rows.csv")
    assert_same_sums(embedded.model(), expected)
    assert [answer["label"] for answer in embedded.lines("predict", "rows.csv")] == list("abab")
    assert "counts as configured" in embedded.cli("check").stdout


def test_a_family_that_is_left_out_is_the_models_if_the_default_counts_differently(embedded):
    embedded.configure(model={"fields": {"text": {"type": "text", "family": "complement"}}})
    teach(embedded, texts(10))
    embedded.configure(model={"fields": {"text": "text"}})
    assert embedded.worker(Merger).config.model.fields["text"].family == "complement"


def test_what_is_written_is_never_overridden(embedded):
    teach(embedded, texts(10))
    for written in {"ngrams": 2}, {"family": "bernoulli"}, {"source": "body"}:
        embedded.configure(model={"fields": {"text": {"type": "text", **written}}})
        with pytest.raises(ConfigError, match="count differently"):
            embedded.worker(Trainer)


@pytest.mark.parametrize("restored", [False, True])
def test_a_merger_with_no_configuration_changes_nothing(embedded, restored):
    fields = {"body": {"type": "text", "family": "complement", "source": "text"}}
    embedded.configure(model={"fields": fields, "max_cells": 10**9}, labels={"retired": ["x"]})
    teach(embedded, texts(10))
    if restored:
        model(embedded, "export", "model.nb")
        change(embedded, "import", "model.nb")
    before = embedded.model().settings
    embedded.tables |= {"model": {"name": before.model.name}, "labels": {}}
    embedded.configure()
    embedded.send("labeled", texts(10, 1))
    embedded.drain(Trainer, Merger)
    assert (embedded.model().settings, embedded.status()["examples"]) == (before, 20)


def test_a_command_warns_of_a_setting_that_was_taken_out(embedded):
    embedded.configure(model={"half_life": "7d"})
    assert "half_life" not in embedded.cli("learn", embedded.write("a.jsonl", texts(5))).stderr
    del embedded.tables["model"]["half_life"]
    embedded.configure()
    for command in ["learn", "a.jsonl"], ["check"]:
        assert embedded.cli(*command).stderr.count("until a reset: model.half_life") == 1
