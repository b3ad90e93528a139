"""Waiting on conditions."""
import time

# Only a failing test waits this long, so it is set for the slowest machine.
PATIENCE_S = 30


def wait_until(condition, what, timeout=PATIENCE_S, interval=0.01):
    """Returns the first true value of condition()."""
    __tracebackhide__ = True
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise AssertionError(f"waited {timeout} s for {what}")
        time.sleep(interval)
    return value
