from pathlib import Path

import pytest

from streamnb import ConfigError
from streamnb.config.load import load


@pytest.fixture
def written(tmp_path):
    def written(text, **sources):
        (tmp_path / "c.toml").write_bytes(text if isinstance(text, bytes) else text.encode())
        return load(tmp_path / "c.toml", **{"environment": {}} | sources)

    return written


def test_defaults(written):
    config = written("")
    assert (config.topics.dead_letters, config.groups.trainers) == (
        "default.dead-letters",
        "default.trainers",
    )
    assert (config.model.fields["text"].family, config.kafka.partitions) == ("auto", 12)


def test_flags_beat_the_environment_which_beats_the_file(written):
    text, environment = '[model]\nname = "file"\n[topics]\nevents = "clicks"', {"STREAMNB_MODEL": "env"}
    assert written(text).topics.labeled == "file.labeled"
    assert written(text, environment=environment).topics.labeled == "env.labeled"
    config = written(text, environment=environment, flags={"model.name": "flag", "home": None})
    assert (config.topics.labeled, config.topics.events) == ("flag.labeled", "clicks")


def test_a_file_saved_on_windows_reads_the_same(written):
    text = '[model]\nlabel = "équipe"\n'
    assert written(text.replace("\n", "\r\n").encode("utf-8-sig")) == written(text)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[model]\nsmothing = 1", 'model.smothing is not a setting. Did you mean "smoothing"?'),
        ("[modle]", 'Did you mean "model"?'),
        ('[model.fields]\nx = "txt"', 'Did you mean "text"?'),
        ('[model.fields]\nx = { type = "text", ngram = 2 }', 'Did you mean "ngrams"?'),
        ('[model.fields]\nx = { type = "number", family = "bernoulli" }', "a number field has no family"),
        ('[model.fields]\nx = { type = "category", size = 2 }', "size does not apply"),
        ('[model.fields]\nlabel = "text"', "would give the answer away"),
        ("[model]\nsmoothing = -1", "model.smoothing"),
        ("[model]\nsmoothing = nan", "model.smoothing"),
        ("[model]\nprior = { a = 0.2, b = 0.2 }", "add up to 1"),
        ('[model]\nname = "a b"', "only letters"),
        ('[model]\nhalf_life = "soon"', "not a duration"),
        ('[topics]\nlabeled = "x"\ndead_letters = "x"', "the same name"),
        ('[labels]\nrename = { a = "b", b = "c" }', "renamed too"),
        ('[kafka]\nservers = "k:9092"', "Kafka is set but Redis is not"),
        ("[model", "not valid TOML"),
        ('[model]\nlabel = "é"'.encode("utf-16"), "not UTF-8"),
    ],
)
def test_a_wrong_setting_is_named(written, text, message):
    with pytest.raises(ConfigError, match=r"c\.toml") as error:
        written(text)
    assert message in str(error.value)


def test_secrets_do_not_show(written):
    assert "hunter2" not in repr(written('[redis]\nurl = "redis://:hunter2@host"'))


@pytest.mark.parametrize(
    "path", sorted(Path(__file__).parents[2].glob("config/*.toml")), ids=lambda path: path.name
)
def test_the_examples_load(path):
    assert load(path, environment={}).model.fields
