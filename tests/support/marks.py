import pytest


def heavy(*cases, seconds):
    """Cases of a parametrized test that are heavy, and take about that long each."""
    return [pytest.param(case, marks=pytest.mark.heavy(seconds=seconds)) for case in cases]


def also_on_qemu(seconds=None):
    """Runs a test in tests/service on real VMs as well as fake ones. With `seconds`, that run is heavy."""
    return pytest.mark.parametrize(
        "driver", ["fake", *(heavy("qemu", seconds=seconds) if seconds else ["qemu"])]
    )
