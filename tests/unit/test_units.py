import pytest

from box_client.errors import Invalid
from box_client.units import format_duration, format_size, parse_duration, parse_size


@pytest.mark.parametrize("text", ["2G", "2GiB", "2 gb", " 2048M ", "2gi", "2.0G", "2147483648B"])
def test_sizes_are_read_as_people_type_them(text):
    assert parse_size(text) == 2 << 30


@pytest.mark.parametrize(
    ("text", "seconds"), [("90s", 90), ("1h30m", 5400), ("2 Minutes", 120), ("0", 0), ("1.5d", 129600)]
)
def test_durations_are_read_as_people_type_them(text, seconds):
    assert parse_duration(text) == seconds


@pytest.mark.parametrize("parse", [parse_size, parse_duration])
@pytest.mark.parametrize("text", ["", "2", "-1m", "m", "1e3m", "2 parsecs", "1,5m", "nanm"])
def test_anything_doubtful_is_refused(parse, text):
    with pytest.raises(Invalid, match="number and a unit"):
        parse(text)


def test_what_is_printed_can_be_typed_back():
    assert [format_size(size) for size in (512 << 20, 3 << 29, 100 << 30)] == ["512M", "1.5G", "100G"]
    assert [format_duration(seconds) for seconds in (0, 90, 86461.5)] == ["0s", "1m30s", "1d1m1.5s"]
