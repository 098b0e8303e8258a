import itertools
import sys
import tracemalloc

import pytest


@pytest.fixture(scope="session", autouse=True)
def room_to_intern():
    """Python rebuilds its table of interned strings when that is full, which takes megabytes.

    Done now, it is not counted against whichever parser would have taken the last place.
    """
    tracemalloc.start()
    for number in itertools.count():
        before = tracemalloc.get_traced_memory()[0]
        sys.intern(f"filler {number}")
        if tracemalloc.get_traced_memory()[0] - before > 64 * 1024:
            break
    tracemalloc.stop()
