import pytest

from box_app.vms.clock_sync import correction


@pytest.mark.parametrize("reading", [100, 102, 104])
def test_a_slow_answer_is_not_taken_for_a_wrong_clock(reading):
    assert correction(100, reading, 104) == 0


@pytest.mark.parametrize(("reading", "expected"), [(40.01, 60), (100.31, -0.3)])
def test_a_clock_is_corrected_to_the_middle_of_the_exchange(reading, expected):
    assert correction(100, reading, 100.02) == pytest.approx(expected)
