"""A box keeps its own schedule, and sleeps in between."""

import time

import pytest

from box_client.types import BoxSettings
from tests.support.waiting import until

# Emulation on a busy host is slow. A job that the wake had missed would be later than this.
LATEST = 9
STAMP = "date +%s.%N >> /workspace/"


def stamps(host, box, name):
    return [float(line) for line in host.sh(box, f"cat /workspace/{name} 2>/dev/null; true").split()]


def wakes(host, box):
    return [event.details["why"] for event in host.api.events(box, kinds=["woke"])]


def sleeps_again_after(host, box, count):
    """Nothing here uses the box, so only its own schedule can wake it."""
    until(lambda: len(wakes(host, box)) >= count, f"it has woken {count} times", 240)
    until(lambda: host.state(box) == "asleep", "it sleeps again", 240)


@pytest.mark.heavy(seconds=240)
def test_a_cron_job_fires_on_time_three_times_in_a_box_that_sleeps_in_between(host, box):
    host.cli("exec", box, "--", "crontab", "-", input="* * * * * date +\\%s >> /workspace/runs\n")
    host.cli("set", box, "--idle", "2s")
    host.wait_for_state(box, "asleep")
    assert "for agent's crontab: date" in host.cli("info", box).stdout
    first = host.api.info(box).next_wake.at.timestamp()
    sleeps_again_after(host, box, 3)
    host.cli("set", box, "--no-auto-wake")
    assert wakes(host, box) == [r"agent's crontab: date +\%s >> /workspace/runs"] * 3
    runs = [each for each in stamps(host, box, "runs") if first <= each < first + 180]
    assert [(each - first) // 60 for each in runs] == [0, 1, 2]
    assert max(each % 60 for each in runs) < LATEST


@pytest.mark.heavy(seconds=170)
def test_it_wakes_for_at_jobs_and_plain_sleeps_but_not_for_a_server(host, box):
    server = "import socket, time; s = socket.create_server(('', 8000)); [time.sleep(12) for _ in range(999)]"
    host.sh(box, f'nohup python3 -c "{server}" >/dev/null 2>&1 &')
    host.cli("service", "add", box, "loop", "--", "sh", "-c", "while :; do sleep 12; done")
    host.sh(box, "nohup sh -c 'while :; do sleep 3; done' >/dev/null 2>&1 &")
    host.sh(box, f"nohup sh -c '{STAMP}shell; sleep 45; {STAMP}shell' >/dev/null 2>&1 &")
    script = "import time; print(time.time(), flush=True); time.sleep(85); print(time.time())"
    host.sh(box, f"nohup python3 -c '{script}' >/workspace/python 2>&1 &")
    minute = (time.time() + 115) // 60 * 60 + 60
    host.sh(box, f"echo '{STAMP}at' | at -t {time.strftime('%Y%m%d%H%M', time.gmtime(minute))}")
    host.api.change(box, BoxSettings(idle=2))

    until(lambda: "agent's at job 1" in wakes(host, box), "it has woken for the last of them", 240)
    until(lambda: host.state(box) == "asleep", "it sleeps again")
    assert host.api.info(box).next_wake is None
    assert [why[:24] for why in wakes(host, box)] == [
        *("a background job: sleep ", "a background job: python", "agent's at job 1")
    ]
    for name, seconds in (("shell", 45), ("python", 85)):
        began, ended = stamps(host, box, name)
        assert seconds - 1 < ended - began < seconds + LATEST
    (ran,) = stamps(host, box, "at")
    assert 0 <= ran - minute < LATEST


@pytest.mark.heavy(seconds=260)
def test_it_wakes_for_systemd_timers_of_every_kind(host, new_box):
    box = new_box(image="debian-systemd")
    assert host.sh(box, "systemctl is-active cron atd").split() == ["active"] * 2
    assert host.api.info(box).next_wake is None

    def add(name, *options):
        host.sh(
            box, f"{STAMP}{name}; sudo systemd-run --unit={name} {' '.join(options)} sh -c '{STAMP}{name}'"
        )

    add("once", "--on-active=45")
    add("again", "--on-active=1", "--on-unit-active=75")
    date = int(time.time()) + 115
    add("date", f"--on-calendar=@{date}")
    host.api.change(box, BoxSettings(idle=2))

    expected = [f"the timer {name}.timer" for name in ("once", "again", "date", "again")]
    until(lambda: wakes(host, box).count(expected[1]) == 2, "the timer that repeats has woken it twice", 300)
    until(lambda: host.state(box) == "asleep", "it sleeps again")
    host.cli("set", box, "--no-auto-wake", "--idle", "1h")
    assert wakes(host, box) == expected
    made, ran = stamps(host, box, "once")
    assert 45 <= ran - made < 45 + LATEST
    _, first, second, third = stamps(host, box, "again")
    assert [abs(gap - 75) < LATEST for gap in (second - first, third - second)] == [True, True]
    _, ran = stamps(host, box, "date")
    assert 0 <= ran - date < LATEST
    assert "once.timer" not in host.sh(box, "systemctl list-timers")

    add("mixed", "--on-active=1h", "--on-unit-active=1h")
    host.cli("set", box, "--auto-wake", "--idle", "2s")
    until(
        lambda: "it is staying up for the timer mixed.timer" in host.api.info(box).awake_because, "it waits"
    )


@pytest.mark.heavy(seconds=30)
def test_pagers_and_editors_let_it_sleep_and_their_jobs_do_not(host, box):
    host.sh(
        box,
        "git init -q r; cd r; git -c user.name=a -c user.email=a@a commit -q --allow-empty -m $(seq -s. 999)",
    )
    waiting = ("less /etc/services", "vi a", "nano b", "cd r; git log", "yes | less", "crontab -e", "sqlite3")
    for command in waiting:
        host.sh(box, f"EDITOR=nano tmux new -d '{command}'")
    host.sh(box, "tmux new -d -s work 'sleep 999 | less'")
    until(
        lambda: host.api.info(box).awake_because == ["a terminal is running sleep"], "only sleep is at work"
    )
    host.sh(box, "tmux kill-session -t work")
    host.api.change(box, BoxSettings(idle=2))
    host.wait_for_state(box, "asleep")
    assert len(host.sh(box, "tmux ls").splitlines()) == len(waiting)
