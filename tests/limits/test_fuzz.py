from .test_limits import run_module


def test_nothing_crashes_hangs_or_goes_out_of_bounds():
    outcomes = run_module("fuzz", "1", "300")
    assert outcomes["tokeniser accepted"] == 300
    # A fuzzer whose cases were all turned away at the door would prove nothing.
    for target in "events", "deltas", "updates", "exports":
        assert min(outcomes[f"{target} accepted"], outcomes[f"{target} refused"]) >= 20
