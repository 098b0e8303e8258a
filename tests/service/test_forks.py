import pytest

from box_client import errors
from box_client.types import Fork
from tests.support.waiting import until
from tests.torture.leaks import leaks


@pytest.mark.parametrize(
    ("request_", "error"),
    [
        (Fork(names=["fork-0", "shared"]), errors.NameTaken),
        (Fork(names=["fork-0", "FORK-0"]), errors.Invalid),
        (Fork(names=[]), errors.Invalid),
        (Fork(names=["fork-0"], checkpoint="v999"), errors.NotFound),
    ],
)
def test_a_fork_that_cannot_be_whole_makes_nothing(host, shared, request_, error):
    before = host.api.history(shared)
    with pytest.raises(error):
        host.api.fork(shared, request_)
    assert "fork-0" not in [box.name for box in host.api.boxes()]
    assert len(host.api.history(shared)) == len(before)


def test_forks_that_run_out_of_memory_halfway_leave_nothing(new_host):
    host = new_host(BOX_MEMORY_LIMIT="700M").start()
    host.create_small("source", idle="never")
    with pytest.raises(errors.NoMemory):
        host.api.fork("source", Fork(names=["one", "two", "three"]))
    assert [box.name for box in host.api.boxes()] == ["source"]
    assert host.log.read_text().count('"event": "running"') == 2  # One of them had started.
    until(lambda: not leaks(host), "nothing is left of them")
