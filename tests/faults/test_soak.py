"""The verdict of `make soak`."""

from .soak import is_level


def test_the_soak_tells_a_leak_from_a_warm_up_and_a_sawtooth():
    assert is_level([min(tick, 200) * 1e6 + tick % 50 * 1e5 for tick in range(900)])
    assert not is_level([200e6 + tick * 50e3 for tick in range(900)])
