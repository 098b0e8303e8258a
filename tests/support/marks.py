import pytest


def slow(*cases):
    """Cases of a parametrized test that only `tests/run --slow` runs."""
    return [pytest.param(case, marks=pytest.mark.slow) for case in cases]
