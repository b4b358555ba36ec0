"""Waiting for a condition instead of sleeping."""

import time

PATIENCE = 20  # Seconds to wait for something that should happen at once.


def wait_until(condition, what="the condition", timeout=PATIENCE):
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        assert time.monotonic() < deadline, f"timed out waiting for {what}"
        time.sleep(0.01)
    return result
