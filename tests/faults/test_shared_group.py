"""Two models that are given the same group for their trainers."""

import pytest

from streamnb.errors import ConfigError
from tests.deployment import BACKENDS
from tests.waiting import wait_for
from workers.merger.worker import Merger
from workers.trainer.worker import Trainer


def sharing(deploy, kind):
    first = deploy(kind)
    topics, groups = {"labeled": first.config.topics.labeled}, {"trainers": first.config.groups.trainers}
    second = deploy(kind, topics=topics, groups=groups)
    second.tables["home"] = str(first.config.home)
    second.configure()
    return first, second


@pytest.mark.parametrize("kind", BACKENDS)
def test_a_second_model_is_refused_the_first_ones_group(deploy, kind):
    first, second = sharing(deploy, kind)
    first.teach()
    first.drain(Trainer, Merger)
    refused = second.spawn("trainer")
    assert refused.ended() == 2
    assert f'for the model "{first.config.model.name}"' in refused.log
    assert second.backend.journal.header() is None
    second.configure(groups={"trainers": second.config.model.name})
    first.teach()
    for rig in first, second:
        rig.drain(Trainer, Merger)
        rig.assert_learned(first.labeled)


def test_of_two_models_that_start_together_one_keeps_the_group(deploy):
    rigs = sharing(deploy, "confluent")
    rigs[0].teach()
    # Each has looked at the group before the other has committed.
    running = {rig: rig.worker(Trainer) for rig in rigs}
    for rig, trainer in running.items():
        rig.callback(trainer.close)

    def one_is_refused():
        for rig, trainer in running.items():
            try:
                trainer.step()
            except ConfigError as error:
                assert "groups.trainers" in str(error)
                return rig
        return None

    del running[wait_for(one_is_refused, 60, "a trainer to be refused")]
    (kept,) = running
    for rig in rigs:
        rig.close()
    kept.configure()
    kept.drain(Trainer, Merger)
    kept.assert_learned(rigs[0].labeled)
