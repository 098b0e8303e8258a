"""Throw-away boxes, keeping the best of them, and Docker's habits, by the manual's own commands."""

import sys

import pytest

from tests.support.host import COUNTER, NEXT_COUNT, Host
from tests.support.manual import ROOT, blocks_under, follow, run_as_reader
from tests.support.waiting import until


@pytest.fixture(scope="module")
def service(tmp_path_factory, common_bucket):
    host = Host(tmp_path_factory.mktemp("fanning"), BOX_BUCKET=common_bucket).start()
    yield host
    host.close()


@pytest.fixture
def host(service):
    yield service
    for box in service.api.boxes():
        service.api.delete(box.name, purge=True)


def names(host):
    return [box.name for box in host.api.boxes()]


@pytest.mark.heavy(seconds=20)
def test_throwaway_boxes_go_by_label_and_by_themselves(host):
    listed = follow(host, "throwaway", "Throw-away boxes")
    assert listed.count("token admin") == 3 and "job-1@auto-1" in listed
    [kept] = host.api.boxes()
    assert (kept.name, kept.labels, kept.expires_at) == ("job-3", ["team=search", "role=keeper"], None)
    assert follow(host, "throwaway", "Lists").count("job-3") == 2
    host.create("job-4", labels=["run=43"])  # The program would make one of the usual size.
    assert (
        run_as_reader(host, sys.executable, "-c", *blocks_under("throwaway", "From a program", "python"))
        == "['job-4']\n"
    )

    host.sh("job-3", "echo unflushed > file")
    host.cli("set", "job-3", "--expires", "1s")
    until(lambda: not host.api.boxes() and not host.vms(), "it has expired")
    host.cli("recover", "job-3")
    assert host.sh("job-3", "cat file") == "unflushed"


@pytest.mark.heavy(seconds=25)
def test_the_best_fork_is_kept_by_a_restore_or_a_rename(host):
    made = host.create("dev")
    follow(host, "fan-out", "Fan out, and keep the winner")
    [kept] = host.api.boxes()
    assert (kept.id, kept.url, kept.labels, kept.expires_at) == (made.id, made.url, [], None)
    assert host.sh("dev", "cat /workspace/answer /etc/hostname /etc/machine-id").split() == [
        "two",
        "dev",
        made.id,
    ]
    assert host.api.history("dev")[0].name == "start"

    host.sh("dev", COUNTER)
    follow(host, "fan-out", "Renaming")
    assert (host.api.info("dev-old").id, names(host)) == (made.id, ["dev", "dev-old"])
    host.api.sleep("dev-old")
    host.api.rename("dev-old", "asleep")
    for name in ("dev", "asleep"):
        said = host.ssh(name, f"sudo hostname; cat /etc/hostname; {NEXT_COUNT}")
        assert (said.stdout.split(), said.stderr) == ([name, name, "1"], "")


def test_the_example_keeps_the_best_of_three_forks_and_leaves_nothing_behind(host):
    made = host.create("dev")
    said = run_as_reader(host, sys.executable, ROOT / "examples/fan_out.py", "dev")
    assert "packed: wrong" in said and "-thorough@" in said
    assert host.sh("dev", "cd /workspace/packing; gzip -9 < data | cmp - packed && echo best") == "best"
    assert names(host) == ["dev"] and len(host.vms()) == 1
    left = [host.home / folder / made.id for folder in ("machines", "volumes")]
    until(
        lambda: sorted([*host.home.glob("machines/*"), *host.home.glob("volumes/*")]) == left,
        "the rest have gone",
    )


def test_dockers_habits_work(host):
    said = follow(host, "moving", "From Docker")
    assert "scratch  running" in said and "drwx" in said and "scratch is running." in said
    assert names(host) == []
