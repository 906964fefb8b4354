"""Export and import."""

import json

import numpy as np
import pytest

from streamnb.errors import ConfigError, FormatError
from streamnb.journal.commits import CLASSES
from tests.deployment import Deployment, backend_tables
from tests.states import MIXED_FIELDS, mixed, texts

from .steps import catch_up, change, model, teach


@pytest.fixture
def source(request, tmp_path, name):
    (tmp_path / "source").mkdir()
    with Deployment(tmp_path / "source", name, backend_tables("embedded", request)) as deployment:
        yield deployment


def exported(source, events, fields=MIXED_FIELDS):
    source.configure(model={"fields": fields})
    teach(source, events)
    model(source, "export", "model.nb")
    return source.folder / "model.nb"


def test_a_model_moves_to_an_empty_store_and_learns_on(source, both):
    path = exported(source, first := mixed(200))
    with pytest.raises(ConfigError, match=r"model\.fields\.amount\.type is not set here"):
        model(both, "import", path)
    both.configure(model={"fields": MIXED_FIELDS}, limits={"classes": 4})
    model(both, "import", path)
    both.assert_learned(first)
    both.send("labeled", [{"label": "c0", "shape": [1, 2, 3]}, {"label": "fifth", "text": "x"}])
    second = teach(both, mixed(30, 1))
    both.assert_learned(first + second)
    assert both.status()["dead_letters"] == 2
    with pytest.raises(ConfigError, match="--yes"):
        model(both, "import", path)
    change(both, "import", path)
    both.assert_learned(first)


def test_imported_rows_are_not_taken_for_live_ones(source, both):
    path = exported(source, mixed(300, classes=6))
    both.configure(model={"fields": MIXED_FIELDS})
    for seed in 1, 2:
        teach(both, mixed(80, seed))
    before = both.status()["quality"]
    model(both, "import", path, "--merge")
    catch_up(both)
    assert before and both.status()["examples"] == 460 and both.status()["quality"] == before


def test_a_merge_counts_once_until_a_restore_takes_it_back(source, both):
    path = exported(source, offline := mixed(100, classes=6))
    both.configure(model={"fields": MIXED_FIELDS})
    live = teach(both, mixed(80, 1))
    model(both, "snapshot", "without")
    change(both, "import", path, "--merge")
    model(both, "snapshot", "with")
    change(both, "restore", "with")
    assert "merged already" in change(both, "import", path, "--merge")
    both.assert_learned(live + offline)
    change(both, "restore", "without")
    both.assert_learned(live)
    model(both, "import", path, "--merge")
    catch_up(both)
    both.assert_learned(live + offline)


def test_a_merge_brings_the_rows_that_its_model_had_accepted(source, embedded):
    rows = [{"label": label, "text": f"word{at}"} for at, label in enumerate(10 * "abc")]
    # Each model takes one class of the same file, and so rows that the other lacks.
    for here, label in (source, "a"), (embedded, "b"):
        here.configure(labels={"allowed": [label]})
        here.cli("learn", here.write("rows.jsonl", rows), status=1)
    source.configure(labels={"allowed": list("abc")})
    source.cli("learn", source.write("grows.jsonl", grown := rows[:3]))
    model(source, "export", "model.nb")
    embedded.configure(labels={"allowed": list("abc")})
    change(embedded, "import", source.folder / "model.nb", "--merge")
    embedded.write("grows.jsonl", grown := [*grown, {"label": "a", "text": "appended"}])
    assert "learned 11 rows" in embedded.cli("learn", "rows.jsonl", "grows.jsonl").stderr
    embedded.assert_learned(rows + grown)


@pytest.mark.parametrize("options", [[], ["--merge"]])
def test_an_import_keeps_to_the_limit_on_classes(source, embedded, options):
    path = exported(source, mixed(100, classes=4))
    embedded.configure(model={"fields": MIXED_FIELDS}, limits={"classes": 3})
    events = teach(embedded, mixed(20, classes=2))
    with pytest.raises(ConfigError, match=r"would pass limits\.classes, 3"):
        change(embedded, "import", path, *options)
    embedded.assert_learned(events)
    assert len(embedded.backend.store.table(CLASSES)) == 2
    embedded.configure(limits={"classes": 4})
    change(embedded, "import", path, *options)
    assert len(embedded.status()["classes"]) == 4


def test_a_file_that_does_not_fit_changes_nothing(source, embedded):
    path = exported(source, [{"label": "a", "x": [1, 2, 3]}], {"x": "number"})
    embedded.configure(model={"fields": {"x": "number"}})
    events = teach(embedded, [{"label": "b", "x": [1, 2]}])
    with pytest.raises(ConfigError, match='"x" has size 2 here, but 3'):
        change(embedded, "import", path, "--merge")
    path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(FormatError, match="cut short"):
        change(embedded, "import", path)
    embedded.assert_learned(events)


def test_json_gives_scikit_learns_theta(embedded):
    from sklearn.naive_bayes import MultinomialNB

    embedded.configure(model={"fields": {"x": "counts", "y": "number"}, "prior": "empirical"})
    random = np.random.default_rng(0)
    x, y, labels = random.integers(4, size=(60, 5)), random.normal(size=60), random.choice(["b", "a"], 60)
    rows = zip(x.tolist(), y.tolist(), labels.tolist(), strict=True)
    teach(embedded, [dict(zip(["x", "y", "label"], row, strict=True)) for row in rows])
    (found,) = embedded.lines("model", "export", "-", "--json")
    theirs = MultinomialNB().fit(x, labels)
    assert (found["labels"], found["fields"]["x"]["features"]) == (["a", "b"], list("01234"))
    np.testing.assert_allclose(found["pi"], theirs.class_log_prior_)
    np.testing.assert_allclose(found["theta"]["x"], theirs.feature_log_prob_)
    np.testing.assert_allclose(found["theta"]["y"], [[y[labels == label].mean()] for label in "ab"])


def test_json_keeps_the_commonest_features_of_a_large_field(embedded):
    events = teach(embedded, texts(300, signal=0))
    assert "left out" in model(embedded, "export", "theta.json", "--json", "--max-values", 40)
    found = json.loads((embedded.folder / "theta.json").read_text())
    field = found["fields"]["text"]
    assert (field["features"][0], field["omitted"]) == ("w1", embedded.status()["features"] - 10)
    expected = [embedded.fit(events).theta["text"][word] for word in field["features"]]
    np.testing.assert_allclose(np.transpose(found["theta"]["text"]), expected)


@pytest.mark.parametrize("options", [[], ["--json"]])
def test_export_replaces_only_an_earlier_export_unasked(embedded, options):
    teach(embedded, texts(10))
    (path := embedded.folder / "rows.csv").write_text("label,text\n")
    with pytest.raises(ConfigError, match="--yes"):
        model(embedded, "export", path, *options)
    assert path.read_text() == "label,text\n"
    with pytest.raises(ConfigError, match="not a file"):
        model(embedded, "export", ".", "--yes", *options)
    model(embedded, "export", path, "--yes", *options)
    earlier = path.read_bytes()
    teach(embedded, texts(10, 1))
    model(embedded, "export", path, *options)
    assert path.read_bytes() != earlier
