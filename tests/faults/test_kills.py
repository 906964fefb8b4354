"""SIGKILL between each pair of protocol steps."""

import random
import time

import pytest

from tests.deployment import BACKENDS
from tests.states import mixed, texts

from .launcher import FIRST_STEPS, STEPS, Fault
from .rig import ROLES


def kill_in_turn(rig, faults):
    """For each role, one worker after another dies of the next of its faults, and then one stays."""
    waiting = {role: iter(faults[role]) for role in ROLES}
    doomed = [rig.spawn(role, fault=next(waiting[role])) for role in ROLES]

    def all_died():
        for worker in [worker for worker in doomed if worker.struck()]:
            doomed.remove(worker)
            successor = rig.spawn(worker.role, fault=next(waiting[worker.role], None))
            doomed.extend([successor] if successor.fault else [])
        return not doomed

    with rig.under_load():
        rig.wait(all_died, "every fault to strike")


def around_each_write():
    return {
        "trainer": [Fault("kill", when, "commit delta", 3) for when in ("before", "after")],
        "merger": [
            Fault("kill", "after", step, 2) for step in ("publish", "write chunk", "switch checkpoint")
        ],
        "scorer": [Fault("kill", "after", "read updates", 5)],
    }


@pytest.mark.parametrize("kind", BACKENDS)
def test_each_role_killed_after_each_step(deploy, kind):
    rig = deploy(kind)
    faults = {role: [Fault("kill", "after", step, 2) for step in STEPS[role]] for role in ROLES}
    faults["trainer"][:0] = [Fault("kill", "after", step) for step in FIRST_STEPS["trainer"]]
    faults["scorer"] += [Fault("kill", "after", step) for step in FIRST_STEPS["scorer"]]
    # Only a trainer may create the model, or it would never be killed after doing so.
    rig.spawn("trainer", fault=faults["trainer"].pop(0)).wait_until_struck()
    # A scorer reads a chunk only if there is a checkpoint as it starts.
    last = faults["scorer"].pop()
    kill_in_turn(rig, faults)
    rig.spawn("scorer", fault=last).wait_until_struck()
    rig.verify()
    assert len(rig.backend.journal.store.table("checkpoints")) <= 3, "unfinished checkpoints are swept"


def test_corrections_and_a_half_life_survive_kills(deploy):
    rig = deploy("confluent", model={"half_life": "1h", "time": "t"})
    start_s, chance, correctable = time.time() - 86_400, random.Random(0), []

    def timed_and_corrected(count, seed):
        events = [event | {"t": start_s + 20 * seed + chance.random()} for event in mixed(count, seed)]
        wrong = [correctable.pop(chance.randrange(len(correctable))) for _ in correctable[: count // 4]]
        correctable.extend(events)
        return events + [
            e | {"previous_label": e["label"], "label": chance.choice(["c0", "c9"])} for e in wrong
        ]

    rig.make_events = timed_and_corrected
    kill_in_turn(rig, around_each_write())
    rig.verify()
    assert "c9" in rig.model().classes


def test_classes_renamed_between_a_kill_and_a_restart(deploy):
    rig = deploy("embedded")
    kill_in_turn(rig, around_each_write())
    for worker in rig.running():
        worker.kill()
    rig.configure(labels={"rename": {"c0": "c1", "c2": "new"}, "retired": ["c3"]})
    kill_in_turn(rig, around_each_write())
    rig.verify()
    assert rig.model().classes == ["c1", "new"]


def test_past_the_cell_budget_replicas_agree_and_class_totals_are_exact(deploy):
    rig = deploy("embedded", model={"fields": {"text": "text"}, "max_cells": 1500})
    rig.make_events = lambda count, seed: texts(count, seed, vocabulary=50_000)

    def compare_class_totals(model, fit):
        assert (model.classes, model.class_weights.tolist()) == (
            fit.classes,
            fit.model.class_weights.tolist(),
        )

    rig.compare = compare_class_totals
    rig.spawn("scorer")
    rig.teach(500)
    kill_in_turn(rig, around_each_write())
    rig.verify(exact=False)
    status = rig.status()
    assert status["cells"] <= 1500 and status["pruned_features"] > 0
