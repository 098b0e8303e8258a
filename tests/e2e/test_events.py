"""The audit trail, as `box events` shows it."""

import json
import subprocess

import pytest

from tests.support.host import BOX


def events(host, name, *kinds, **options):
    return list(host.api.events(name, kinds=kinds, **options))


def test_the_shortest_lived_processes_are_seen_whole(host, shared):
    script = 'for n in $(seq 50); do /bin/true brief "$n"; done; echo $$; exec env -i /bin/true "" "a b"'
    pid = int(host.sh(shared, script))
    host.sh(shared, "/bin/true $(seq 2000) end; sudo /bin/true as-root")
    seen = {each.details["command"]: each for each in events(host, shared, "process")}
    assert [each for each in seen if each.startswith("/bin/true brief")] == [
        f"/bin/true brief {number}" for number in range(1, 51)
    ]
    last = seen["/bin/true '' 'a b'"]
    assert (last.source, last.by, last.details["pid"], last.details["uid"]) == ("guest", None, pid, 1000)
    assert seen["/bin/true as-root"].details["uid"] == 0
    assert any(each.startswith("/bin/true 1 2 3") and each.endswith("…' end") for each in seen)


@pytest.mark.heavy(seconds=10)
def test_processes_that_do_not_fit_are_counted(host, shared):
    start = events(host, shared, last=1)[0].at.isoformat()
    long = "$(printf %02000d 0)"
    host.sh(shared, f"a={long}; for n in $(seq 150); do /bin/true flood $a $a; done")
    seen = events(host, shared, "process", since=start)
    kept = sum(each.details.get("command", "").startswith("/bin/true flood") for each in seen)
    assert kept + sum(each.details["count"] for each in seen if each.kind == "dropped") == 150


def test_follow_prints_events_as_they_happen(host, shared):
    argv = [BOX, "events", shared, "--follow", "--json", "-n", "1"]
    with subprocess.Popen(argv, env=host.env, stdout=subprocess.PIPE, text=True) as following:
        try:
            lines = map(json.loads, following.stdout)
            next(lines)
            host.sh(shared, "/bin/true followed; :")
            wanted = {"/bin/true followed; :": "command", "/bin/true followed": "process"}
            while wanted:
                event = next(lines)
                assert wanted.pop(event["details"].get("command"), event["kind"]) == event["kind"]
        finally:
            following.terminate()
