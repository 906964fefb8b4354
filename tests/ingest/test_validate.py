"""A sender's check agrees with a trainer's."""

import pytest

from streamnb.features.encoder import Encoder
from streamnb.features.registry import Registry
from streamnb.ingest.validate import Validator
from streamnb.journal.commits import CLASSES
from streamnb.messages.events import Events
from workers.trainer.worker import Trainer

LONG = " ".join(f"w{i}" for i in range(200))


def validator_of(deployment, **options):
    deployment.drain(Trainer)
    return Validator(deployment.config, deployment.backend.journal, **options)


@pytest.mark.parametrize(
    ("fields", "rows", "refused"),
    [
        ({"text": "text"}, [{"text": "a"}, {"text": LONG}], {1}),
        ({"text": "text"}, [{"text": "a"}, {"text": 5}, {}], {1, 2}),
        ({"a.b": "text"}, [{"a": {"b": "x"}}, {"a.b": "y"}, {"a": "z"}, {"a": {"b": LONG}}], {2, 3}),
        ({"a": "text", "a.b": "category"}, [{"a": "x"}, {"a": "y", "a.b": []}], {1}),
    ],
)
def test_leaving_short_texts_untokenised_changes_no_verdict(embedded, fields, rows, refused):
    embedded.configure(model={"fields": fields}, limits={"features_per_event": 150})
    rows = [row | {"label": "x"} for row in rows]
    by_trainer = Encoder(embedded.config.settings).labeled(Events.of(rows), Registry(9)).refused
    assert validator_of(embedded).refused_rows(rows) == by_trainer
    assert by_trainer.keys() == refused


def test_a_files_sound_rows_claim_their_classes_and_a_request_claims_only_when_told(embedded):
    embedded.configure(limits={"classes": 2})
    validator, store = validator_of(embedded), embedded.backend.journal.store
    assert validator.refused_rows([{"label": "a", "text": "x"}, {"label": "bad", "text": 5}]).keys() == {1}

    def check(label, trial):
        return validator.refused(Events.of([{"label": label, "text": "x"}]), list, trial)

    first, second = validator.trial(), validator.trial()
    assert check("b", first) == check("c", second) == {}
    assert store.table(CLASSES).keys() == {"a"}
    assert (validator.claim(first), validator.claim(second)) == (True, False)
    assert store.table(CLASSES).keys() == {"a", "b"}
    assert "one class too many" in str(check("c", validator.trial())[0])


def test_a_model_that_starts_over_has_room_for_other_classes(embedded):
    embedded.configure(limits={"classes": 2})
    validator, journal = validator_of(embedded, writes=False), embedded.backend.journal
    rows = [{"label": label, "text": "x"} for label in "abc"]
    assert validator.refused_rows(rows).keys() == {2}
    assert not journal.store.table(CLASSES)
    embedded.cli("model", "reset", "--yes")
    validator.follow(journal.header())
    assert not validator.refused_rows(rows[1:])


def test_a_sender_that_outlives_a_reset_does_not_bring_back_the_earlier_classes(embedded):
    validator, store = validator_of(embedded), embedded.backend.journal.store
    validator.refused_rows([{"label": "junk", "text": "x"}])
    embedded.cli("model", "reset", "--yes")
    assert not validator.refused_rows([{"label": "a", "text": "x"}])
    assert store.table(CLASSES).keys() == {"a"}
