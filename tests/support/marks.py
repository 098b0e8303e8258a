import pytest


def heavy(*cases, seconds):
    """Cases of a parametrized test that are heavy, and take about that long each."""
    return [pytest.param(case, marks=pytest.mark.heavy(seconds=seconds)) for case in cases]
