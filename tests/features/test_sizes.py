"""The bound on classes times the sizes of all Gaussian fields."""

import pytest

from streamnb.config.section import build
from streamnb.config.service import Config
from streamnb.features.encoder import Encoder
from streamnb.features.registry import Registry
from streamnb.features.sizes import MOST_MOMENTS
from streamnb.journal.registry import SharedRegistry
from streamnb.messages.events import Events

ROOM = 1024
CLASSES = [f"c{i}" for i in range(MOST_MOMENTS // ROOM)]


def learned(registry, *sizes):
    """Why each refused event was refused, where each event has lists of these sizes."""
    fields = {"x": "number", "y": "number", "z": {"type": "number", "size": 24}}
    config = build(Config, {"model": {"fields": fields}, "limits": {"classes": len(CLASSES)}})
    events = [{"label": "c0"} | {name: [1] * size for name, size in one.items()} for one in sizes]
    refused = Encoder(config.settings).labeled(Events.of(events), registry).refused
    return {row: str(refusal) for row, refusal in refused.items()}


@pytest.mark.parametrize("earlier", [[], [{"x": 600}]], ids=["together", "one after the other"])
def test_fields_that_arrive_late_share_the_room_that_the_classes_leave(earlier):
    registry = Registry(len(CLASSES), labels=CLASSES)
    too_many = {"y": 401} if earlier else {"x": 600, "y": 401}
    refused = learned(registry, *earlier, too_many, {"x": 600, "y": 400})
    assert refused == {len(earlier): "y has 401 numbers, but the most is 400"}
    assert registry.sizes == {"x": 600, "y": 400}


def test_a_size_that_another_trainer_registered_takes_room_too(embedded):
    journal = embedded.backend.journal
    journal.open({})
    first, second = (SharedRegistry(journal, journal.header(), len(CLASSES)) for _ in range(2))
    second.register({}, CLASSES)
    assert not learned(first, {"x": 600})
    assert learned(second, {"y": 401}) == {0: "y has 401 numbers, but the most is 400"}
