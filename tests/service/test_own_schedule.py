"""When a box wakes for its own schedule. A process named cron stands in for the one that fake VMs lack."""

from datetime import timedelta

import pytest

from box_client import errors
from box_client.types import AddWake, BoxSettings, Fork
from tests.service.test_timers import DAY, HOUR, MINUTE, outlast
from tests.support.waiting import until

CRON = "cp /bin/sleep /tmp/cron; /tmp/cron 9999 >/dev/null 2>&1 &"
CAUSE = "agent's crontab: ./report.sh"


@pytest.fixture(scope="module")
def host(own_host):
    return own_host


def write(host, box, path, text):
    host.sh(box, f"mkdir -p $(dirname {path}); cat > {path}", user="root", stdin=text)


def with_a_daily_job(host, box, hours=5):
    """Returns when it is next due."""
    due = (host.clock.now() + timedelta(hours=hours)).replace(second=0, microsecond=0)
    crontab = f"# 1 * * * * no\nA=b\n@reboot no\n{due.minute} {due.hour} * * *\t./report.sh\n"
    write(host, box, "/var/spool/cron/crontabs/agent", crontab)
    host.sh(box, CRON)
    return due


def fall_asleep(host, box):
    host.api.change(box, BoxSettings(idle=MINUTE))
    host.pass_time_until_state(box, "asleep")


def pass_time_to(host, moment):
    host.clock.advance((moment - host.clock.now()).total_seconds())


def test_it_wakes_just_before_its_job_and_stays_up_for_it(host, box):
    due = with_a_daily_job(host, box)
    assert (host.api.info(box).next_wake.at, host.api.info(box).next_wake.cause) == (due, CAUSE)
    fall_asleep(host, box)
    assert f", for {CAUSE}" in host.cli("info", box).stdout
    host.api.change(box, BoxSettings(idle=1))
    pass_time_to(host, due - timedelta(minutes=30))
    outlast(host, idle=4)
    assert not list(host.api.events(box, kinds=["woke"]))

    pass_time_to(host, due - timedelta(seconds=19))
    until(lambda: f"it is staying up for {CAUSE}" in host.api.info(box).awake_because, "it waits for the job")
    host.pass_time_until_state(box, "asleep", step=1)
    assert host.clock.now() > due
    assert [event.details["why"] for event in host.api.events(box, kinds=["woke"])] == [CAUSE]
    assert host.api.info(box).next_wake.at == due + timedelta(days=1)


def test_a_job_that_is_due_as_the_idle_time_ends_gets_an_idle_time_of_its_own(host, new_box):
    due = with_a_daily_job(host, box := new_box(idle="never"))
    pass_time_to(host, due - timedelta(seconds=110))
    host.api.change(box, BoxSettings(idle=120))
    pass_time_to(host, due - timedelta(seconds=9))
    until(lambda: f"it is staying up for {CAUSE}" in host.api.info(box).awake_because, "it waits for the job")
    host.pass_time_until_state(box, "asleep", step=5)
    assert host.clock.now() > due + timedelta(seconds=110)


@pytest.mark.parametrize("command", [["sleep"], ["stop"], ["archive"], ["set", "--no-auto-wake"]])
def test_a_box_that_was_told_to_rest_stays_so(host, box, command):
    with_a_daily_job(host, box)
    fall_asleep(host, box)
    host.cli(command[0], box, *command[1:])
    state = host.state(box)
    host.clock.advance(DAY)
    outlast(host)
    assert (host.state(box), host.api.info(box).next_wake) == (state, None)


def test_it_can_be_turned_off_from_the_start_and_a_fork_keeps_that(host, new_box):
    with_a_daily_job(host, box := new_box(auto_wake=False))
    fall_asleep(host, box)
    assert host.api.info(box).next_wake is None
    (fork,) = host.api.fork(box, Fork(names=["copy"]))
    host.api.delete("copy", purge=True)
    assert not fork.auto_wake
    assert host.json("set", box, "--auto-wake")["auto_wake"]
    host.api.wake(box)
    fall_asleep(host, box)
    assert host.api.info(box).next_wake.cause == CAUSE
    with pytest.raises(errors.Invalid, match="auto_wake"):
        host.api.change(box, BoxSettings(auto_wake="yes"))


def test_the_next_wake_is_the_sooner_of_a_job_and_a_timed_wake(host, box):
    with_a_daily_job(host, box)
    host.api.add_wake(box, AddWake(when="9h"))
    assert host.api.info(box).next_wake.cause == CAUSE
    wake = host.api.add_wake(box, AddWake(when="1h", command=["make", "it so"]))
    shown = host.api.info(box).next_wake
    assert (shown.at, shown.cause) == (wake.next_at, f"the timed wake {wake.id}: make 'it so'")


def test_its_job_outlasts_a_restart_of_the_service_and_an_automatic_archive(new_host):
    host = new_host(BOX_ARCHIVE_AFTER="1h").start()
    due = with_a_daily_job(host, host.create("nightly").name)
    fall_asleep(host, "nightly")
    host.clock.advance(HOUR)
    host.pass_time_until_state("nightly", "archived")
    host.stop()
    host.start()
    pass_time_to(host, due - timedelta(seconds=59))
    until(lambda: host.api.status().boxes.get("running"), "it is back, with nobody asking about it")


def test_a_restored_box_is_started_for_the_job_that_it_had(host, box):
    due = with_a_daily_job(host, box)
    host.api.checkpoint(box)
    fall_asleep(host, box)
    host.cli("restore", f"{box}@v1")
    assert host.state(box) == "stopped"
    pass_time_to(host, due)
    host.wait_for_state(box, "running")


def test_housekeeping_wakes_nothing_and_what_a_user_adds_beside_it_does(host, box):
    write(host, box, "/var/lib/dpkg/status", "Conffiles:\n /etc/cron.d/scrub 0a\n /etc/cron.daily/dpkg 0b\n")
    write(
        host,
        box,
        "/etc/crontab",
        "25 6 * * * root test -x /x || { cd / && run-parts --report /etc/cron.daily; }\n",
    )
    for path in ("cron.d/scrub", "cron.d/mine.bak", "cron.daily/dpkg", "cron.daily/.placeholder"):
        write(host, box, f"/etc/{path}", "* * * * * root true\n")
    host.sh(box, CRON)
    assert host.api.info(box).next_wake is None
    write(host, box, "/etc/cron.daily/backup", "")
    host.sh(box, "ln -s /usr/share/zoneinfo/Asia/Tokyo /etc/localtime", user="root")
    shown = host.api.info(box).next_wake
    assert (shown.cause, f"{shown.at:%H:%M}") == ("/etc/cron.daily/backup", "21:25")


def test_a_users_own_run_parts_is_a_job_like_any_other(host, box):
    host.sh(box, CRON)
    write(
        host, box, "/var/spool/cron/crontabs/agent", "0 9 * * *\r ./backup.sh; run-parts /etc/cron.none\r\n"
    )
    assert host.api.info(box).next_wake.cause.startswith("agent's crontab: ./backup.sh")


def test_a_crontab_cannot_drive_a_terminal_or_hide_a_good_line(host, box):
    lines = ["99 * * * * bad", "0 0 31 2 * never", "@sometimes bad", f"@yearly \x1b[2J{'x' * 5000}"]
    write(host, box, "/var/spool/cron/crontabs/agent", "\n".join(lines))
    host.sh(box, CRON)
    cause = host.api.info(box).next_wake.cause
    assert cause.startswith("agent's crontab: \\x1b[2Jxxx") and len(cause) <= 120


def test_a_box_whose_schedule_could_not_be_read_wakes_to_be_asked_again(host, new_box):
    box = new_box(idle=MINUTE)
    with host.holding("agenda") as asked_whether_to_stay_up:
        host.clock.advance(2 * MINUTE)
        asked_whether_to_stay_up()
        (host.controls.shared / "agenda").write_text("no room for a thread")  # For the reading that follows.
        (host.controls.shared / "agenda.reached").unlink()
        host.wait_for_state(box, "asleep")
    assert host.api.info(box).next_wake.cause == "its schedule could not be read"
    host.clock.advance(10 * MINUTE)
    host.wait_for_state(box, "running")


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("sh -c 'sleep 600; true'", "a background job: sleep 600"),
        (
            "python -c 'import time; time.sleep(600)'",
            "a background job: python -c import time; time.sleep(600)",
        ),
        ("sleep 600", None),
        ("sh -c 'sleep infinity; true'", None),
        ("sh -c 'while :; do sleep 5; done'", None),
        ("python -c 'import socket, time; s = socket.create_server((\"\", 0)); time.sleep(600)'", None),
    ],
)
def test_which_sleeps_are_jobs(host, box, command, cause):
    host.sh(box, f"{command} >/dev/null 2>&1 &")
    host.sh(box, "until grep -qE '^(230|34) ' /proc/[0-9]*/syscall 2>/dev/null; do :; done")
    fall_asleep(host, box)
    shown = host.api.info(box).next_wake
    assert (shown and shown.cause) == cause


@pytest.mark.parametrize("command", ["less /etc/passwd", "yes | less", "python -c 'input()'"])
def test_a_program_that_waits_for_a_key_lets_it_sleep(host, box, command):
    host.sh(box, ["tmux", "new", "-d", command])
    fall_asleep(host, box)
    assert host.sh(box, "tmux ls")
