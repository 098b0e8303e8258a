import time


def until(condition, what, seconds=120):
    """Returns the first true value that `condition` gives."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"gave up waiting until {what}"
        time.sleep(0.05)
    return value


def throughout(seconds, condition, what):
    """For promises about a stretch of time, such as staying awake."""
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        assert condition(), f"it is no longer so that {what}"
        time.sleep(0.1)
