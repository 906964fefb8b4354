"""The table against a dict, through growth, deletion and dumps that merges interrupt."""

from collections import Counter

import numpy as np
import pytest

from streamnb import Classifier
from streamnb.bayes import state
from streamnb.bayes.delta import Delta
from streamnb.bayes.model import Model
from streamnb.bayes.table import slots
from streamnb.bayes.table.budget import pruning
from streamnb.bayes.table.delta import CellDelta
from tests.states import MIXED_FIELDS, assert_same_sums, mixed

WORDS = {"text": {"type": "text", "family": "multinomial"}}


def delta(keys, classes, sums, count):
    rows = np.array([np.ones(count), np.zeros(count)])
    cells = np.array(keys, np.uint64), np.array(classes, np.uint16), np.array(sums, float)
    return Delta([f"c{c}" for c in range(count)], rows, {"text": CellDelta(0, rows, *cells)})


def random_delta(random, cells, vocabulary, count):
    keys = (vocabulary ** random.random(cells)).astype(np.uint64)
    return delta(keys, random.integers(count, size=cells), random.choice([1, 1, 2, -1], cells), count)


def cells(model):
    table = model.state.tables["text"]
    keys, classes, sums = (array.tolist() for array in table.cells_of(table.features()))
    return dict(zip(zip(keys, classes, strict=True), sums, strict=True))


@pytest.mark.parametrize(("vocabulary", "count"), [(10**9, 3), (300, 200), (12, 2)])
def test_a_table_holds_what_a_dict_would(vocabulary, count):
    random, model, expected = np.random.default_rng(0), Classifier(WORDS).model, Counter()
    table = model.state.tables["text"]
    for turn in range(12):
        change = random_delta(random, 15_000, vocabulary, count)
        if turn % 4 == 3:
            gone = [cell for cell in expected if random.random() < 0.6 and expected[cell]]
            change = delta(*zip(*gone, strict=True), [-expected[cell] for cell in gone], count)
        model.merge(change)
        own = change.fields["text"]
        for key, c, amount in zip(own.keys.tolist(), own.classes.tolist(), own.sums.tolist(), strict=True):
            expected[key, c] += amount
        assert cells(model) == {cell: total for cell, total in expected.items() if total}
        seen, keys = {key for key, _ in +expected}, list({key for key, _ in expected})
        assert (table.find(np.array(keys, np.uint64)) >= 0).tolist() == [key in seen for key in keys]
        assert (table.seen.sum(), table.filled.sum()) == (len(seen), len(+expected))
        assert table.totals.sum() == (+expected).total()
    assert vocabulary < 1000 or len(table.slots) > 2 * slots.SEGMENT


def test_the_room_of_cells_that_come_and_go_is_used_again():
    model, sizes = Classifier(WORDS).model, []
    table = model.state.tables["text"]
    for turn in range(40):
        keys, classes = np.arange(20_000) // 10 + 10**6 * turn, np.arange(20_000) % 10
        for sign in 1, -1:
            model.merge(delta(keys, classes, np.full(20_000, sign), 10))
            sizes.append(table.slots.nbytes + table.sums.nbytes)
    assert table.cells == 0 and max(sizes) == max(sizes[:8])


@pytest.mark.parametrize(("start", "piece_cells"), [(300, 40), (30_000, 1500), (120_000, 30_000)])
def test_stages_add_up_to_a_table_that_grows_and_is_pruned_meanwhile(monkeypatch, start, piece_cells):
    monkeypatch.setattr(state, "PIECE_CELLS", piece_cells)
    random, model, copy = np.random.default_rng(1), Classifier(WORDS).model, Classifier(WORDS).model
    model.merge(random_delta(random, start, 10**12, 3))
    merged, slots_before = [], len(model.state.tables["text"].slots)
    for number, stage in enumerate(model.state.stages(merged)):
        for piece in stage.pieces:
            copy.merge(piece)
        if stage.is_last:
            break
        change = random_delta(random, start // 2, 10**12, 3 + number)
        merged.append(pruning(model.state, model.state.cells - 1) if number % 3 == 2 else change)
        model.merge(merged[-1])
    assert number > 3 and len(model.state.tables["text"].slots) > slots_before
    assert (cells(copy), copy.state.labels) == (cells(model), model.state.labels)


def test_stages_add_up_to_a_mixed_state_that_is_rescaled_meanwhile(monkeypatch):
    monkeypatch.setattr(state, "PIECE_CELLS", 50)

    def learned(turn):
        events = [event | {"t": 30 * turn} for event in mixed(100, turn)]
        return Classifier(MIXED_FIELDS, half_life="1s", time="t").learn(events).model

    model, merged = learned(0), []
    copy = Model(model.settings)
    for turn, stage in enumerate(model.state.stages(merged), 1):
        for piece in stage.pieces:
            copy.merge(piece)
        if stage.is_last:
            break
        for piece in learned(turn).state.pieces():
            model.merge(piece)
            merged.append(piece)
    assert model.state.reference_s > 0
    assert_same_sums(copy, model)


def test_pruning_drops_the_rarest_features_and_no_more_than_it_must():
    model = Classifier(WORDS).model
    change = random_delta(np.random.default_rng(2), 20_000, 10**4, 4).fields["text"]
    model.merge(delta(change.keys, change.classes, np.abs(change.sums), 4))
    before, totals = cells(model), Counter()
    for (key, _), amount in before.items():
        totals[key] += amount
    model.merge(pruning(model.state, 3000))
    kept = {key for key, _ in cells(model)}
    assert 2700 - 4 < model.state.cells <= 2700
    assert max(totals[key] for key in totals.keys() - kept) <= min(totals[key] for key in kept)
    assert model.state.pruned == len(totals) - len(kept)


def test_stages_leave_out_the_rounding_residue_that_the_state_does(monkeypatch):
    monkeypatch.setattr(state, "PIECE_CELLS", 200)
    model, copy, merged = Classifier(WORDS).model, Classifier(WORDS).model, []
    model.merge(delta(range(1000, 2000), [0] * 1000, [1] * 1000, 1))
    changes = [delta(range(200), [0] * 200, [amount] * 200, 1) for amount in (1e5, 0.1, -1e5, -0.1)]
    for change in changes[:3]:
        model.merge(change)
    for number, stage in enumerate(model.state.stages(merged)):
        for piece in stage.pieces:
            copy.merge(piece)
        if not number:
            model.merge(changes[3])
            merged.append(changes[3])
    assert copy.state.cells == model.state.cells == 1000
