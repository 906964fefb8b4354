"""A short, seeded storm."""

import random

import pytest

from .storm import Storm


@pytest.mark.parametrize(("kind", "seed"), [("confluent", 1), ("embedded", 2)])
def test_random_faults(deploy, own_redis, kind, seed):
    rig = deploy(kind, url=own_redis.url)
    counts = Storm(rig, random.Random(seed), None if kind == "embedded" else own_redis).run(10)
    assert counts.total() >= 10
    rig.verify()
