from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from box_app.replication.forks import START_PATIENCE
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


def test_forks_of_a_disk_that_is_still_being_stored_do_not_store_it_again(new_host, s3, proxy):
    bucket, requests = {**s3.new_bucket(), "AWS_ENDPOINT_URL": proxy.url}, Counter()
    proxy.hang_up = lambda request: requests.update([(request.command, request.path)])
    host = new_host(**bucket).start()
    host.create_small("source")
    host.sh("source", "echo shared > file")
    with proxy.holding("/chunks/") as is_holding:
        forks = host.api.fork("source", Fork(names=["one", "two"]))
        until(is_holding, "the source's disk is being stored")
        for fork in forks:
            until(lambda fork=fork: any(fork.id in path for _, path in [*requests]), "its upload has begun")
    host.wait_for_uploads()
    assert {count for (_, path), count in requests.items() if "/chunks/" in path} == {1}

    host.api.delete("source", purge=True)
    host.api.prune()
    host.lose()
    heir = new_host(**bucket).start()
    heir.cli("recover", "two", "--take-over")
    assert heir.sh("two", "cat file") == "shared"


def test_a_fork_is_stored_even_if_its_source_cannot_be(new_host, s3, proxy):
    host = new_host(**{**s3.new_bucket(), "AWS_ENDPOINT_URL": proxy.url}).start()
    source = host.create_small("source")
    proxy.refuse = lambda request: (
        (403, "AccessDenied") if f"{source.id}/manifests/" in request.path else None
    )
    host.api.fork("source", Fork(names=["copy"]))
    assert host.api.checkpoint("copy", wait=True).durable
    assert not any(each.durable for each in host.api.history("source"))


def test_the_upload_of_ram_gives_way_to_its_forks_but_not_for_long(new_host):
    host = new_host().start()
    for name in ("source", "other"):
        host.create_small(name)
    host.wait_for_uploads()

    def is_stored():
        return any(each.memory and each.durable for each in host.api.history("source"))

    with ThreadPoolExecutor() as threads, host.holding("rename") as reached:
        forking = threads.submit(host.api.fork, "source", Fork(names=["copy"], memory=True))
        reached()
        host.api.checkpoint("other", memory=True, wait=True)
        assert not is_stored()
        host.clock.advance(START_PATIENCE)
        until(is_stored, "it has stopped waiting")
    assert [fork.state for fork in forking.result()] == ["running"]
