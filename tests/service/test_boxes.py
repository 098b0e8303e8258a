from concurrent.futures import ThreadPoolExecutor

import pytest

from box_client import errors
from tests.support.waiting import until


def test_names_fold_to_lower_case_and_only_one_create_of_a_name_wins(host):
    def create(name):
        try:
            return host.create(name).name
        except errors.NameTaken:
            return None

    with ThreadPoolExecutor() as pool:
        assert list(filter(None, pool.map(create, ["Twin", "twin", "TWIN"]))) == ["twin"]
    assert host.json("info", "TWIN")["name"] == "twin"
    host.cli("delete", "twin", "--yes")


@pytest.mark.parametrize("asleep", [False, True])
def test_stop_lets_processes_end_well_and_keeps_unflushed_writes(host, box, asleep):
    graceful = (
        "(trap 'echo goodbye > last-words; exit' TERM; trap '' HUP; sleep 600 & wait) >/dev/null 2>&1 &"
    )
    host.sh(box, f"echo unflushed > file; {graceful}")
    if asleep:
        host.api.sleep(box)
    assert host.json("stop", box)["state"] == "stopped"
    assert host.vm_of(box) is None
    assert host.sh(box, "cat file last-words").split() == ["unflushed", "goodbye"]


def test_a_box_that_never_idles_comes_back_after_a_crash_but_not_after_a_stop(host, new_box):
    box = new_box(idle="never")
    first = host.vm_of(box)
    first.kill()
    until(lambda: (vm := host.vm_of(box)) and vm.pid != first.pid, "it runs again")
    assert host.json("stop", box)["state"] == "stopped"
    assert host.catalog("select intent from boxes where name=?", box) == [(None,)]
