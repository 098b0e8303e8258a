import pytest

from box_client.types import ExecStart
from tests.support.host import COUNTER, NEXT_COUNT

pytestmark = pytest.mark.heavy(seconds=80)


@pytest.fixture
def forks(host):
    """Names for forks, which are deleted afterwards."""
    names = [f"fork-{number}" for number in range(4)]
    yield names
    for box in host.api.boxes():
        if box.name in names:
            host.api.delete(box.name, purge=True)


def test_a_memory_checkpoint_rewinds_processes_with_their_disk_again_and_again(host, box):
    assert host.sh(box, f"echo then > file; {COUNTER} {NEXT_COUNT}") == "1"
    attached = host.api.start(box, ExecStart(command=["cat"]))
    attached.write(b"before")
    assert next(attached.output()).data == b"before"
    assert host.json("checkpoint", box, "--memory")["memory"]
    attached.write(b"after")
    assert next(attached.output()).data == b"after"
    attached.close()

    for counts in (["2", "3"], ["3", "4"]):
        assert host.sh(box, f"echo now > file; {NEXT_COUNT}; {NEXT_COUNT}").split() == counts
        host.cli("restore", f"{box}@v1")
        assert host.sh(box, f"cat file; {NEXT_COUNT}").split() == ["then", "2"]
    host.cli("restore", f"{box}@v1", "--disk-only")
    assert host.sh(box, "cat file; test ! -e /dev/shm/ask") == "then"
    host.api.stop(box)
    host.check_file_system(box)
    assert "no processes to save" in host.cli("checkpoint", box, "--memory", status=2).stderr


def test_a_memory_checkpoint_of_other_hardware_gives_the_disk_and_says_so(host, box):
    host.sh(box, f"echo then > file; {COUNTER}")
    host.api.sleep(box)
    host.api.checkpoint(box, memory=True)
    assert host.state(box) == "asleep"
    host.sh(box, "echo now > file")
    change = "update checkpoints set machine = json_set(machine, '$.fingerprint', 'other') where box_id = ?"
    host.catalog(change, host.api.info(box).id)
    assert "without its processes" in host.cli("restore", f"{box}@v1").stderr
    assert host.sh(box, "cat file; test ! -e /dev/shm/ask") == "then"


def test_forks_with_memory_carry_on_apart_each_with_its_own_identity(host, box, forks):
    host.sh(box, f"echo unflushed > marks; {COUNTER} {NEXT_COUNT}")
    assert [fork["name"] for fork in host.json("fork", box, *forks, "--memory")] == forks
    ask = f"{NEXT_COUNT}; hostname | tee -a marks; cat /etc/machine-id /proc/sys/kernel/random/uuid"
    counts, names, machine_ids, randoms = zip(
        *(host.sh(name, ask).split() for name in (box, *forks)), strict=True
    )
    assert (set(counts), list(names)) == ({"2"}, [box, *forks])
    assert len({*machine_ids, *randoms}) == 10
    host.api.delete(box)
    for name in forks[:2]:
        host.api.restart(name)
        assert host.sh(name, "cat marks").split() == ["unflushed", name]


def test_a_fork_copies_only_the_disk_shares_it_and_is_durable_at_once(host, box, forks):
    host.sh(box, f"head -c 30M /dev/urandom > big; echo then > file; {COUNTER}")
    host.api.checkpoint(box, memory=True, wait=True)
    host.sh(box, "echo now > file")
    host.cli("fork", f"{box}@v1", forks[0])
    assert host.sh(forks[0], "cat file; test ! -e /dev/shm/ask") == "then"
    own = [path for path in host.disk_of(forks[0]).parent.iterdir() if path.stat().st_nlink == 1]
    assert sum(path.stat().st_blocks * 512 for path in own) < 10 << 20
    host.wait_for_uploads()
    (first,) = host.api.history(forks[0])
    assert (first.comment, first.durable, first.memory) == (f"forked from {box}@v1", True, False)
