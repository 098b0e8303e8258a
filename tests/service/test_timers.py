"""What the service does as time passes. The tests move its clock, and so wait for nothing."""

import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from box_client import errors
from box_client.client import Client
from box_client.local import Endpoint
from box_client.types import AddWake, BoxSettings, ExecStart
from tests.fake.host import COUNTER, NEXT_COUNT
from tests.support.terminal import Terminal
from tests.support.waiting import until

MINUTE, HOUR, DAY = 60, 3600, 86400


@pytest.fixture(scope="module")
def host(own_host):
    return own_host


def outlast(host, idle=MINUTE):
    """Lets that much time pass twice, each time until the timers have put another box to sleep for it."""
    host.create("witness", idle=idle)
    for _ in range(2):
        host.api.wake("witness")
        host.pass_time_until_state("witness", "asleep", step=idle / 4)
    host.api.delete("witness", purge=True)


def assert_kept_awake(host, box, reason):
    host.clock.advance_until(
        lambda: reason in " ".join(host.api.info(box).awake_because), f"info says {reason!r}", step=15
    )
    vm = host.vm_of(box)
    host.api.change(box, BoxSettings(idle=MINUTE))
    outlast(host)
    assert vm.is_running()


def test_a_box_sleeps_after_its_idle_time_and_no_sooner(host, box):
    host.api.change(box, BoxSettings(idle="10m"))
    for count in ("1", "2"):
        assert host.sh(box, f"{COUNTER if count == '1' else ''} {NEXT_COUNT}") == count
        used_at = host.clock.now()
        host.pass_time_until_state(box, "asleep", step=MINUTE)
        slept = list(host.api.events(box, kinds=["slept"]))[-1]
        assert (slept.details["why"], host.vm_of(box)) == ("idle", None)
        assert (host.clock.now() - used_at).total_seconds() >= 10 * MINUTE


def test_a_box_that_never_idles_stays_awake(host, new_box):
    vm = host.vm_of(new_box(idle="never"))
    outlast(host, idle=HOUR)
    assert vm.is_running()


def test_a_silent_attached_command_keeps_it_awake(host, box):
    process = host.api.start(box, ExecStart(command=["cat"]))
    assert_kept_awake(host, box, "a command is running")
    with ThreadPoolExecutor() as threads:
        sleeping = threads.submit(host.api.sleep, box)
        host.clock.advance_until(sleeping.done, "the sleep has given up", step=5)
    with pytest.raises(errors.Busy, match=r"a command is running.*--force"):
        sleeping.result()
    process.close_stdin()
    assert list(process.output()) == []
    host.pass_time_until_state(box, "asleep")


@pytest.mark.parametrize(
    ("command", "detach", "reason"),
    [
        ("echo $$ > pid; exec sleep 600", True, "a detached command is running"),
        ("(while :; do :; done) >/dev/null 2>&1 & echo $! > pid", False, "using the CPU"),
        ("tmux new -d 'echo $$ > pid; exec sleep 600'", False, "a terminal is running sleep"),
    ],
)
def test_work_in_the_background_keeps_it_awake(host, box, command, detach, reason):
    host.sh(box, command, detach=detach)
    assert_kept_awake(host, box, reason)
    assert reason in host.cli("info", box).stdout
    host.sh(box, "kill $(cat pid)")
    host.pass_time_until_state(box, "asleep")


def test_a_hold_keeps_it_awake_until_it_ends(host, box):
    host.cli("hold", box, "1d")
    assert_kept_awake(host, box, "held until")
    host.cli("hold", box, "10m")
    began = host.clock.monotonic()
    host.pass_time_until_state(box, "asleep", step=MINUTE)
    assert 10 * MINUTE <= host.clock.monotonic() - began < DAY / 2


def test_the_idle_time_counts_from_the_end_of_the_work(host, new_box):
    vm = host.vm_of(box := new_box(idle="4d"))
    host.cli("hold", box, "10d")
    for days in (9, 3):
        host.clock.advance(days * DAY)
        outlast(host)
    assert vm.is_running()
    host.clock.advance(2 * DAY)
    host.pass_time_until_state(box, "asleep")


def test_it_sleeps_under_an_idle_terminal_and_the_next_key_wakes_it(host, box):
    with Terminal(host.ssh_argv(box), host.env) as terminal:
        terminal.type("kept=$((6 * 7)); sleep 600\n")
        assert_kept_awake(host, box, "a terminal is running sleep")
        terminal.type("\x03")
        for _ in range(2):
            host.pass_time_until_state(box, "asleep")
            assert host.vm_of(box) is None
            terminal.type("echo it is $kept\n")
            terminal.expect("it is 42")
        terminal.type("exit 3\n")
        assert terminal.process.wait(60) == 3


def test_a_before_sleep_hook_can_put_the_sleep_off_only_for_a_while(host, box):
    host.api.change(box, BoxSettings(idle="1m", before_sleep="echo asked >> hooks; echo still busy; exit 1"))
    host.clock.advance_until(
        lambda: "still busy" in "".join(host.api.info(box).awake_because), "the sleep is put off", step=10
    )
    host.pass_time_until_state(box, "asleep")
    host.api.change(box, BoxSettings(idle="1h", before_sleep=""))
    assert host.sh(box, "cat hooks").split().count("asked") > 1


def test_a_disk_that_changes_is_checkpointed_on_the_timer(host, new_box):
    def wait_for_checkpoint(wanted):
        host.clock.advance_until(
            lambda: host.api.info(box).checkpoint == wanted, f"{wanted} is taken", MINUTE
        )

    box = new_box(idle="never")
    wait_for_checkpoint("auto-1")
    outlast(host, idle=10 * MINUTE)
    assert host.api.info(box).checkpoint == "auto-1"
    host.sh(box, "echo unflushed > file")
    wait_for_checkpoint("auto-2")
    host.api.restore(box, "auto-2")
    assert host.sh(box, "cat file") == "unflushed"


def test_automatic_checkpoints_thin_out_and_those_a_user_made_stay(new_host):
    def thinned_to(*wanted):
        history = lambda: tuple(each.id for each in host.api.history("thinned"))  # noqa: E731
        host.clock.advance_until(lambda: history() == wanted, f"only {wanted} are left", step=HOUR)

    host = new_host(BOX_ARCHIVE_AFTER="never").start()
    host.clock.advance(-host.clock.now().timestamp() % DAY)  # So that all are made in one hour of one day.
    host.create("thinned")
    host.api.checkpoint("thinned")
    undo = host.api.restore("thinned", "v1").undo
    for number in range(3):
        host.sh("thinned", f"echo {number} > file")
        newest = host.api.sleep("thinned").checkpoint
    host.clock.advance(DAY)
    thinned_to("v1", undo, newest)
    host.clock.advance(30 * DAY)
    thinned_to("v1", newest)
    host.api.restore("thinned", newest)
    assert host.sh("thinned", "cat file") == "2"


def test_a_box_sleeps_through_a_year_of_timers(new_host):
    host = new_host().start()
    host.create("sleeper")
    host.sh("sleeper", f"echo kept > file; {COUNTER}")
    host.api.sleep("sleeper")
    host.clock.advance(13 * DAY)
    outlast(host)
    assert host.state("sleeper") == "asleep"
    host.clock.advance(352 * DAY)
    host.pass_time_until_state("sleeper", "archived")
    assert host.api.history("sleeper")[-1].created_at.timestamp() > time.time() + 364 * DAY
    archived_at = len(host.log.read_text())
    host.clock.advance_until(lambda: "pruned" in host.log.read_text()[archived_at:], "a prune has run", DAY)
    host.stop()
    assert host.start().sh("sleeper", f"cat file; {NEXT_COUNT}").split() == ["kept", "1"]


def test_a_timed_wake_comes_when_it_is_due_and_a_missed_schedule_runs_once(host, box):
    host.api.change(box, BoxSettings(idle="1m"))
    host.api.add_wake(box, AddWake(when="2h", command="echo once >> runs"))
    host.api.sleep(box)
    host.clock.advance(HOUR)
    outlast(host)
    assert (host.state(box), len(host.api.wakes(box))) == ("asleep", 1)
    host.clock.advance(HOUR)
    until(lambda: not host.api.wakes(box), "it has been woken")

    host.api.add_wake(box, AddWake(when="@daily", command="echo daily >> runs"))
    host.api.sleep(box)
    host.clock.advance(3 * DAY)
    until(lambda: host.api.wakes(box)[0].last_at, "it has been woken again")
    assert host.api.wakes(box)[0].next_at > host.api.wakes(box)[0].last_at
    host.api.remove_wake(box, host.api.wakes(box)[0].id)
    host.pass_time_until_state(box, "asleep")
    assert host.sh(box, "cat runs").split() == ["once", "daily"]


def endings(host, name, why):
    events = host.json("events", name)
    return [
        each["details"].get("exit_code")
        for each in events
        if each["kind"] == "exited" and each["details"].get("why") == why
    ]


def test_a_failing_wake_or_hook_shows_its_status_without_waking_the_box(host, box):
    host.cli("wake-at", box, "10m", "--", "sh", "-c", "exit 4")
    host.api.change(box, BoxSettings(idle="never", after_wake="exit 5", before_sleep="true"))
    host.clock.advance(10 * MINUTE)
    host.clock.advance_until(lambda: "status 4" in host.cli("info", box).stdout, "info shows the status")
    host.api.sleep(box)
    assert (endings(host, box, "timed wake"), endings(host, box, "before-sleep hook")) == ([4], [0])
    assert ("status 4" in host.api.info(box).notice, host.state(box)) == (True, "asleep")

    host.api.wake(box)
    host.clock.advance_until(lambda: endings(host, box, "after-wake hook") == [5], "the trail shows it")
    assert "after-wake hook failed. The command exited with status 5" in host.api.info(box).notice


def test_a_schedule_shows_its_last_failure_even_if_the_service_restarted_meanwhile(new_host):
    def make_due():
        host.kill()
        host.clock.advance(366 * DAY)
        host.start()

    host = new_host(BOX_ARCHIVE_AFTER="never").start()
    host.create("cron")
    host.sh("cron", "mkfifo status")
    host.api.add_wake("cron", AddWake(when="@yearly", command="exit $(cat status)"))
    make_due()
    host.clock.advance_until(lambda: host.api.wakes("cron")[0].last_at, "it has started")
    host.stop()
    host.start()
    host.sh("cron", "echo 3 > status")
    until(lambda: host.api.sessions("cron")[0].exit_code == 3, "it has ended")
    host.api.sleep("cron")
    assert host.api.wakes("cron")[0].last_error == "The command exited with status 3."
    assert "status 3" in host.cli("wake-at", "cron").stdout
    assert "status 3" in host.cli("info", "cron").stdout
    assert (endings(host, "cron", "timed wake"), host.state("cron")) == ([3], "asleep")

    assert "status 3" in host.sh("cron", "rm status; echo 0 > status; box wake-at")
    make_due()
    host.clock.advance_until(lambda: endings(host, "cron", "timed wake") == [3, 0], "it has run again")
    assert (host.api.wakes("cron")[0].last_error, host.api.info("cron").notice) == (None, None)


def test_a_box_that_is_meant_to_run_is_tried_again_until_it_does(host, new_box):
    box = new_box(idle="never")
    with host.failing("load"):
        host.vm_of(box).kill()
        host.clock.advance_until(lambda: "made load fail" in host.log.read_text(), "a start has failed")
    host.pass_time_until_state(box, "running", step=5)


def test_a_token_works_until_it_expires(host):
    api = Client(Endpoint(host.url, host.api.create_token("brief", expires="1h").token))
    host.clock.advance(HOUR - 5 * MINUTE)
    assert api.boxes() == []
    host.clock.advance(5 * MINUTE)
    with pytest.raises(errors.Unauthorized):
        api.boxes()


def test_an_address_that_guesses_is_shut_out_for_a_while_but_for_tokens_that_it_has_used(new_host):
    def status_with(token):
        return host.http.get("/v1/boxes", headers={"Authorization": f"Bearer {token}"}).status_code

    host = new_host().start()
    unused = host.api.create_token("unused").token
    assert [status_with(f"guess-{number}") for number in range(31)] == [401] * 30 + [429]
    assert (status_with(unused), status_with(host.token)) == (429, 200)
    host.clock.advance(errors.TooManyAttempts.retry_after)
    assert (status_with(unused), status_with("guess-31")) == (200, 401)
