"""Waiting on a condition with a deadline."""

import time


def wait_for(condition, seconds=30, what="the condition"):
    """Call `condition` until it returns something true, and return that, or raise TimeoutError."""
    deadline = time.monotonic() + seconds
    pause_seconds = 0.005
    while not (result := condition()):
        if time.monotonic() >= deadline:
            raise TimeoutError(f"Waited {seconds} s for {what}.")
        time.sleep(pause_seconds)
        pause_seconds = min(pause_seconds * 1.5, 0.1)
    return result
