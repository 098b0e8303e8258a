import zoneinfo
from datetime import UTC, datetime

import pytest

from box_app.config.domain import Domain
from box_app.power import schedules
from box_client.errors import Invalid

# A Saturday. Clocks in Paris go forward the next night.
NOW = datetime(2027, 3, 27, 12, 0, tzinfo=UTC)


@pytest.mark.parametrize(
    ("when", "zone", "due", "cron"),
    [
        ("20m", "UTC", "2027-03-27 12:20", None),
        (" in 1h 30m", "Asia/Tokyo", "2027-03-27 13:30", None),
        ("14:00", "UTC", "2027-03-27 14:00", None),
        ("9:00", "Europe/Paris", "2027-03-28 07:00", None),
        ("2027-04-01 09:00", "Europe/Paris", "2027-04-01 07:00", None),
        ("2027-04-01t09:00z", "Europe/Paris", "2027-04-01 09:00", None),
        ("0  9 * * 1-5", "UTC", "2027-03-29 09:00", "0 9 * * 1-5"),
        ("0 9 * * 0", "Europe/Paris", "2027-03-28 07:00", "0 9 * * 0"),
        ("0 0 1 * mon", "UTC", "2027-03-29 00:00", "0 0 1 * mon"),
        ("@Hourly", "UTC", "2027-03-27 13:00", "0 * * * *"),
    ],
)
def test_times_are_read_as_people_type_them(when, zone, due, cron):
    assert schedules.parse(when, zone, NOW) == (datetime.fromisoformat(f"{due}Z"), cron)


@pytest.mark.parametrize(
    ("when", "now", "due"),
    [
        ("30 1 * * *", "07 05:00", "07 05:30"),
        ("30 1 * * *", "07 05:30", "08 06:30"),
        ("30 1 * * *", "07 06:00", "08 06:30"),
        ("30 * * * *", "07 05:30", "07 06:30"),
        ("01:30", "07 06:00", "07 06:30"),
        ("2027-11-07T01:30", "07 06:00", "07 06:30"),
    ],
)
def test_a_wake_is_due_once_and_never_in_the_past_when_new_york_repeats_an_hour(when, now, due):
    now, due = (datetime.fromisoformat(f"2027-11-{each}Z") for each in (now, due))
    assert schedules.parse(when, "America/New_York", now)[0] == due


def test_a_legacy_zone_works_on_a_host_whose_own_files_leave_it_out():
    zoneinfo.reset_tzpath([])
    zoneinfo.ZoneInfo.clear_cache()
    try:
        assert schedules.parse("09:00", "US/Eastern", NOW)[0] == datetime(2027, 3, 27, 13, tzinfo=UTC)
    finally:
        zoneinfo.reset_tzpath()


@pytest.mark.parametrize(
    ("when", "zone", "cause"),
    [
        ("10", "UTC", "not a time"),
        ("25:00", "UTC", "not a time"),
        ("* * * * * *", "UTC", "not a time"),
        ("2020-01-01", "UTC", "in the past"),
        ("9999-01-01", "UTC", "at most"),
        ("61 * * * *", "UTC", "bad minute"),
        ("0 0 30 2 *", "UTC", "bad day-of-month"),
        ("1h", "../etc/passwd", "not a time zone"),
        ("1h", "Europe", "not a time zone"),
    ],
)
def test_a_time_that_makes_no_sense_is_refused_with_the_cause(when, zone, cause):
    with pytest.raises(Invalid, match=cause):
        schedules.parse(when, zone, NOW)


@pytest.mark.parametrize(
    ("setting", "url"),
    [
        ("Boxes.example.com", "http://dev.boxes.example.com:7070"),
        ("*.boxes.example.com.", "http://dev.boxes.example.com:7070"),
        ("https://boxes.example.com/", "https://dev.boxes.example.com"),
        ("boxes.example.com:8443", "http://dev.boxes.example.com:8443"),
    ],
)
def test_a_domain_gives_urls_and_knows_them_again(setting, url):
    domain = Domain.parse(setting).served_on(7070)
    assert domain.url_of("dev") == url
    assert domain.label_in(url.partition("//")[2].upper()) == "dev"
    assert domain.label_in("boxes.example.com") is None


@pytest.mark.parametrize("setting", ["10.0.0.1", "ftp://example.com", "example.com/boxes", "a b", "a:99999"])
def test_what_is_no_domain_is_refused(setting):
    with pytest.raises(Invalid, match="not a domain"):
        Domain.parse(setting)


@pytest.mark.parametrize(
    ("typed", "read"),
    [
        ("*/5 9-17 * Jan,jul MON-fri", "*/5 9-17 * jan,jul mon-fri"),
        ("* 22-2,5 * * *", "* 5 * * *"),
        ("0 9 * * 1#2", "0 9 * * 1"),
        ("@daily", "0 0 * * *"),
        ("* 22-2 * * *", None),
        ("0 9 L * *", None),
        ("0 0 9 * * *", None),
    ],
)
def test_a_crontabs_schedule_is_read_as_cron_reads_it(typed, read):
    assert schedules.as_cron_reads(typed) == read
