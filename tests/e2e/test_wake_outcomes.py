"""Commands that no client waits for still report how they ended."""

from box_client.types import AddWake, BoxSettings
from tests.support.waiting import until


def endings(host, name, why):
    events = host.json("events", name)
    return [
        each["details"].get("exit_code")
        for each in events
        if each["kind"] == "exited" and each["details"]["why"] == why
    ]


def test_a_failing_wake_or_hook_shows_its_status_without_waking_the_box(host, box):
    host.cli("wake-at", box, "1s", "--", "sh", "-c", "touch ran; exit 4")
    host.sh(box, "until test -e ran; do sleep 0.2; done", timeout=100)
    host.api.change(box, BoxSettings(after_wake="exit 5", before_sleep="true"))
    until(lambda: "status 4" in host.cli("info", box).stdout, "info shows the wake's status", 30)
    host.api.sleep(box)
    assert (endings(host, box, "timed wake"), endings(host, box, "before-sleep hook")) == ([4], [0])
    assert ("status 4" in host.api.info(box).notice, host.state(box)) == (True, "asleep")

    host.api.wake(box)
    until(lambda: endings(host, box, "after-wake hook") == [5], "the trail shows the hook's status")
    assert "after-wake hook failed. The command exited with status 5" in host.api.info(box).notice


def test_a_schedule_shows_its_last_failure_even_if_the_service_restarted_meanwhile(new_host):
    def make_due():
        host.kill()
        host.catalog("update boxes set config = replace(config, ?, ?)", str(wake.next_at.year), next(years))
        host.start()

    host, years = new_host().start(), iter(["2001", "2002"])
    host.create_small("cron")
    host.sh("cron", "mkfifo status")
    wake = host.api.add_wake("cron", AddWake(when="@yearly", command="exit $(cat status)"))
    make_due()
    until(lambda: host.api.wakes("cron")[0].last_at, "it has started")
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
    until(lambda: endings(host, "cron", "timed wake") == [3, 0], "it has run again")
    assert (host.api.wakes("cron")[0].last_error, host.api.info("cron").notice) == (None, None)
