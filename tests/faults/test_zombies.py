"""Workers that come back with a write prepared long ago, and proof that the suite notices if it lands."""

from contextlib import nullcontext

import pytest

from streamnb.errors import FormatError
from tests.deployment import BACKENDS
from tests.store.servers import ask

from .launcher import Fault
from .rig import WrongModel


def held(rig, role, when, step, nth=1, **options):
    return rig.spawn(role, fault=Fault("hold", when, step, nth), **options)


def wake(rig, zombie):
    """Resume it, and return once it has made its stale write and gone on to live work."""
    step = {"trainer": "read batch", "merger": "read deltas", "scorer": "read batch"}[zombie.role]
    zombie.arm(Fault("hold", "after", step))
    zombie.resume()
    for rival in rig.running(zombie.role):
        if rival is not zombie:
            rival.terminate()
    with rig.under_load():
        zombie.wait_until_struck().resume()


@pytest.mark.parametrize("kind", BACKENDS)
def test_each_role_frozen_past_its_timeout_then_resumed(deploy, kind):
    rig = deploy(kind)
    zombies = [
        held(rig, "trainer", "before", "commit delta", 4),
        held(rig, "merger", "before", "publish", 2),
        held(rig, "scorer", "before", "send predictions"),
    ]
    frozen = set()

    def all_frozen():
        for zombie in zombies:
            if zombie.struck():
                rig.freeze(zombie)
                rig.spawn(zombie.role)
                frozen.add(zombie)
        return len(frozen) == len(zombies)

    with rig.under_load():
        rig.wait(all_frozen, "each to be about to write")
    rig.feed()
    rig.wait_for_progress()
    rig.wait_for_answers()
    for zombie in zombies:
        wake(rig, zombie)
    rig.verify()


@pytest.mark.parametrize("step", ["write chunk", "switch checkpoint"])
def test_a_merger_frozen_inside_a_checkpoint(deploy, step):
    rig = deploy("embedded")
    zombie = held(rig, "merger", "before", step, 2)
    rig.spawn("trainer")
    rig.spawn("scorer")
    with rig.under_load(50):
        rig.freeze(zombie.wait_until_struck())
        stale = rig.header().checkpoint
        rig.spawn("merger")
        rig.wait(lambda: rig.header().checkpoint != stale, "the next merger's checkpoint")
    wake(rig, zombie)
    rig.verify()


@pytest.mark.parametrize("without", [None, "offset comparison"])
def test_the_offset_comparison_is_what_stops_a_zombie_trainer(deploy, without):
    rig = deploy()
    rig.teach()
    zombie = held(rig, "trainer", "before", "commit delta", without=without)
    rig.freeze(zombie.wait_until_struck())
    rig.spawn_all()
    rig.wait_for_progress()
    wake(rig, zombie)
    with pytest.raises(WrongModel) if without else nullcontext():
        rig.verify()


@pytest.mark.parametrize("without", [None, "head check"])
def test_the_head_check_is_what_stops_a_zombie_merger(deploy, without):
    rig = deploy(merger={"max_log_bytes": 1 << 30})
    rig.teach()
    rig.spawn("trainer")
    zombie = held(rig, "merger", "before", "publish", without=without).wait_until_struck()
    rig.teach()
    rival = rig.spawn("merger")
    rig.wait_for_progress()
    rival.terminate()
    zombie.arm(Fault("hold", "after", "publish" if without else "lease"))
    zombie.resume()
    zombie.wait_until_struck()
    with pytest.raises(FormatError) if without else nullcontext():
        rig.assert_learned(rig.labeled)


def test_a_merger_whose_redis_went_back(deploy, own_redis):
    """Redis goes back to before the first update, and still has every delta that the second one merges."""
    rig = deploy(url=own_redis.url, trainer={"batch_messages": 2}, merger={"max_log_bytes": 1 << 30})
    rig.teach(200)
    assert rig.spawn("trainer", "--drain").ended() == 0
    ask(own_redis, "SAVE")
    merger = held(rig, "merger", "before", "publish", 2).wait_until_struck()
    own_redis.kill()
    own_redis.start()
    merger.resume()
    rig.spawn("scorer")
    rig.verify()
