"""Spares: what a box that was made from one has, and that they are never in the way."""

import os
import socket
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from box_client.types import Fork, NetworkPolicy
from box_hypervisor.network.namespace import GATEWAY
from tests.support.host import COUNTER, NEXT_COUNT
from tests.support.marks import also_on_qemu
from tests.support.waiting import until

IDENTITY = "hostname; cat /etc/hostname /etc/machine-id; getent hosts 127.0.1.1"


def used(host):
    return host.metric("box_spares_used_total")


def wait_until_only_boxes_are_left(host):
    def is_tidy():
        boxes = host.api.boxes()
        folders = {name for kind in ("machines", "volumes") for name in os.listdir(host.home / kind)}
        running = sum(box.state == "running" for box in boxes)
        return folders == {box.id for box in boxes} and len(host.vms()) == running

    until(is_tidy, "no spare is left")


@also_on_qemu()
def test_a_box_from_a_spare_is_like_any_other_and_a_restore_takes_a_blank_one(new_host):
    host = new_host(BOX_SPARES=1).start()
    host.create("first")
    host.wait_for_spares(1)
    assert [box.name for box in host.api.boxes()] == ["first"]
    (spare,) = host.spares()
    box = host.create("second", env={"WORD": "mine"})
    assert (box.id, used(host)) == (spare, 1)
    assert host.sh("second", IDENTITY).split() == ["second", "second", box.id, "127.0.1.1", "second"]
    assert host.sh("second", "echo $WORD; grep -c spare /etc/hosts; echo then > file").split() == [
        "mine",
        "0",
    ]
    assert abs(float(host.sh("second", "date +%s")) - time.time()) < 30
    saved = host.api.checkpoint("second").id
    assert not [each for each in host.api.events("second") if "true" in str(each.details.get("command"))]

    host.api.restart("second")  # The first start from a disk.
    host.wait_for_spares(2)
    host.sh("second", "echo now > file")
    host.api.restore("second", saved)
    assert used(host) == 2
    assert host.sh("second", f"cat file /etc/machine-id; echo later > file; {COUNTER}").split() == [
        "then",
        box.id,
    ]
    host.api.checkpoint("second")
    host.kill()
    host.start().api.sleep("second")
    assert host.sh("second", f"cat file; {NEXT_COUNT}").split() == ["later", "1"]
    wait_until_only_boxes_are_left(host)


def test_a_box_from_a_spare_has_its_callers_network_policy_at_its_first_command(new_host):
    host = new_host(BOX_SPARES=1).start()
    host.create("first")
    host.wait_for_spares(1)
    with socket.create_server(("127.0.0.1", 0)) as one, socket.create_server(("127.0.0.1", 0)) as other:
        ports = [server.getsockname()[1] for server in (one, other)]
        host.create("second", network=NetworkPolicy(mode="list", allow=[f"127.0.0.1:{ports[0]}"]))
        host.sh("second", "; ".join(f"echo hello > /dev/tcp/{GATEWAY}/{port}" for port in ports))
        one.settimeout(60)
        one.accept()[0].close()
        until(lambda: host.api.refusals("second"), "the other has been refused")
        assert [each.rule for each in host.api.refusals("second")] == [f"127.0.0.1:{ports[1]}"]
    assert used(host) == 1


def test_a_fork_takes_a_blank_spare_and_a_create_of_another_size_takes_none(new_host):
    host = new_host(BOX_SPARES=1).start()
    host.create("parent")
    host.sh("parent", "echo inherited > file")
    host.api.fork("parent", Fork(names=["first"]))
    host.wait_for_spares(2)
    host.create("larger", memory="768M")
    assert used(host) == 0
    (fork,) = host.api.fork("parent", Fork(names=["second"]))
    assert used(host) == 1
    assert host.sh("second", "cat file /etc/machine-id").split() == ["inherited", fork.id]


def test_an_unused_service_ends_up_with_no_vm_and_a_stopped_one_leaves_no_spare(new_host):
    host = new_host(BOX_SPARES=2).start()
    host.create("brief", idle="1m")
    host.wait_for_spares(2)
    assert len(host.vms()) == 3
    host.clock.advance_until(lambda: not host.vms(), "every VM has ended", 60)
    wait_until_only_boxes_are_left(host)
    host.create("another")
    host.wait_for_spares(2)
    host.stop()
    assert (len(host.vms()), host.spares()) == (1, [])


def test_spares_give_their_room_to_a_box(new_host):
    host = new_host(BOX_SPARES=1, BOX_MEMORY_LIMIT="1000M").start()
    host.create("first")
    host.wait_for_spares(1)
    for name in ("second", "third"):
        host.create(name, memory="768M")
    assert {box.state for box in host.api.boxes()} == {"running"}
    wait_until_only_boxes_are_left(host)


def test_a_spare_that_has_died_or_cannot_be_moved_fails_no_start(new_host):
    host = new_host(BOX_SPARES=1).start()
    host.create("first")
    host.api.restart("first")
    host.wait_for_spares(2)
    with host.failing("move_to"):
        host.api.restart("first")
    host.wait_for_spares(2)
    with host.failing("hello"):
        host.create("second")
    host.wait_for_spares(2)
    for vm in set(host.vms()) - {host.vm_of("first"), host.vm_of("second")}:
        vm.kill()
    host.create("third")
    assert [host.sh(name, "hostname") for name in ("first", "second", "third")] == [
        "first",
        "second",
        "third",
    ]
    assert used(host) == 0
    host.stop()
    wait_until_only_boxes_are_left(host.start())


@pytest.mark.parametrize("step", ["prepare", "start"])
def test_a_crash_while_a_spare_is_made_or_claimed_leaves_nothing(new_host, step):
    host = new_host(BOX_SPARES=1).start()
    host.create("first")
    host.wait_for_spares(1)
    with ThreadPoolExecutor() as pool, host.holding(step) as reached:
        pool.submit(host.create, "second")
        reached()
        host.kill()
    wait_until_only_boxes_are_left(host.start())


def test_start_up_never_takes_a_boxs_disk_for_a_spares(new_host):
    host = new_host(BOX_SPARES=1).start()
    host.create("first")
    host.wait_for_spares(1)
    box = host.create("second")
    host.sh("second", "echo kept > file; sync")
    host.lose()
    (host.home / "machines" / box.id).rename(host.home / "machines" / f"spare-{box.id}")  # As in a power cut.
    assert host.start().sh("second", "cat file") == "kept"

    host.lose()
    (host.home / "machines" / f"spare-{box.id}").mkdir()  # As in a backup that is put over it.
    host.catalog("delete from boxes where id = ?", box.id)
    assert "does not list" in host.cli("serve", status=1).stderr
    assert (host.home / "volumes" / box.id).exists()


def test_a_spare_of_an_image_that_has_been_replaced_is_not_used(new_host):
    host = new_host(BOX_SPARES=1).start()
    host.create("source")
    for word in ("old", "new"):
        host.sh("source", f"echo {word} > file")
        host.cli("image", "build", "mine", "--from", "source", "--replace")
        host.create(word, image="mine")
        assert host.sh(word, "cat file") == word
        host.wait_for_spares(2)
