import time


def until(condition, what, seconds=120):
    """Returns the first true value that `condition` gives."""
    deadline = time.monotonic() + seconds
    while True:
        asked = time.monotonic()
        if value := condition():
            return value
        assert asked < deadline, f"gave up waiting until {what}"
        # A costly question is asked less often, so that it does not slow what it waits for.
        time.sleep(min(0.05 + 2 * (time.monotonic() - asked), 1))


def throughout(seconds, condition, what):
    """For promises about a stretch of time, such as staying awake."""
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        assert condition(), f"it is no longer so that {what}"
        time.sleep(0.1)
