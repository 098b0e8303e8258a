"""What every VM driver must do, and the agent behind it. The fake passes what QEMU does, or it is no use."""

import asyncio
import contextlib
import itertools
import os
import shutil
import signal
import subprocess
import time

import psutil
import pytest
from msgspec.structs import replace

from box_hypervisor import process, ram
from box_hypervisor.driver import Disk, Shape
from box_hypervisor.errors import GuestRefused, GuestSilent, HypervisorError, SaveAbandoned, StateRejected
from box_hypervisor.guest import Guest
from box_hypervisor.guest_messages import (
    Done,
    Exec,
    FileStatus,
    Service,
    Session,
    Setup,
    Terminal,
)
from box_hypervisor.network.namespace import DNS_PORT, GATEWAY
from box_images import programs
from tests.fake.driver import why_unavailable
from tests.support.bench import GIB, PROVISION, SHAPE, Bench, read_all
from tests.support.host import COUNTER, NEXT_COUNT


async def eventually(condition):
    async with asyncio.timeout(60):
        while not await condition():
            await asyncio.sleep(0.05)


@pytest.fixture(params=[pytest.param("qemu", marks=pytest.mark.heavy(seconds=5)), "fake"])
async def bench(request, tmp_path):
    if request.param == "fake" and (reason := why_unavailable()):
        pytest.skip(reason)
    bench = Bench(request.param, tmp_path)
    yield bench
    for machine in bench.machines:
        await machine.end()
    await bench.driver.close()
    bench.controls.close()
    subprocess.run(["rm", "-rf", tmp_path], check=True)


@pytest.fixture
async def machine(bench):
    return await (await bench.machine()).start()


async def test_a_fingerprint_fits_only_the_hardware_that_it_describes(bench):
    fingerprint = bench.driver.fingerprint(SHAPE)
    assert bench.new_driver().fit(SHAPE, fingerprint) == SHAPE
    for other in (Shape(SHAPE.memory * 2, SHAPE.cpus), Shape(SHAPE.memory, SHAPE.cpus + 1)):
        assert bench.driver.fit(other, fingerprint) is None
    assert bench.driver.fit(SHAPE, "other") is None


async def test_a_new_vm_is_halted_until_it_is_run_and_its_end_is_seen(bench):
    machine = await bench.machine()
    bench.driver.warm_up()
    machine.folder.ram.unlink()
    vm = machine.vm = await bench.driver.boot(machine.folder, SHAPE, await machine.disk())
    assert process.recorded_pid(machine.folder.process) == vm.pid
    with pytest.raises(GuestSilent):
        await machine.guest.connect(vm, deadline=0.2)
    assert not vm.exited.done()
    await vm.kill()
    await vm.kill()
    assert vm.exited.done()
    with pytest.raises(HypervisorError):
        await vm.run()
    assert await bench.driver.adopt(machine.folder) is None
    assert await bench.driver.adopt(bench.new_folder()) is None


@pytest.mark.parametrize(
    "bench", [pytest.param("qemu", marks=pytest.mark.heavy(seconds=20)), "fake"], indirect=True
)
async def test_a_booted_vm_can_be_saved_as_a_template_for_many(bench):
    await ram.save_template(bench.driver, bench.new_folder(), SHAPE, (template := bench.new_folder()).path)
    for name in ("one", "other"):
        machine = await (await bench.machine(saved=template)).start(replace(PROVISION, hostname=name))
        assert await machine.sh("hostname; test ! -e /dev/shm/mark && touch /dev/shm/mark") == name


async def test_damaged_state_is_rejected_and_leaves_no_process(bench):
    machine = await bench.machine()
    machine.folder.devices.write_bytes(b"nonsense" * 1000)
    with pytest.raises(StateRejected):
        await machine.load()
    assert await bench.driver.adopt(machine.folder) is None


async def test_a_saved_vm_carries_on_with_its_processes_and_open_channels(machine):
    assert await machine.sh(f"echo unflushed > file; {COUNTER} {NEXT_COUNT}") == "1"
    cat, _ = await machine.guest.exec(Exec(["cat"]))
    await machine.save()
    await machine.vm.run()  # Which undoes it.
    await machine.guest.resume()
    assert await machine.sh(NEXT_COUNT) == "2"

    await machine.save()
    saved = ram.identity(machine.folder)
    await machine.vm.kill()
    await machine.load()
    await machine.vm.kill()  # It never ran, so nothing is spent.
    assert ram.identity(machine.folder) == saved
    await cat.write(b"held")
    hello = await machine.wake()
    assert (hello.machine_id, hello.setup_digest) == (PROVISION.machine_id, "one")
    assert (await cat.read()).data == b"held"
    assert (await machine.sh(f"cat file; {NEXT_COUNT}")).split() == ["unflushed", "3"]
    await machine.save()
    assert ram.identity(machine.folder) != saved


async def test_a_copy_of_a_saved_vm_has_its_memory_and_goes_its_own_way(bench, machine):
    await machine.sh("echo then | tee file /dev/shm/file")
    await machine.save()
    await machine.vm.kill()
    snapshot, machine.head = machine.head, await bench.volumes.next_head(machine.name, machine.head)
    copy = await bench.machine(machine, await bench.volumes.seal(machine.name, snapshot), machine.folder)
    assert (await copy.wake()).machine_id == PROVISION.machine_id
    await copy.guest.rename(replace(PROVISION, hostname="copy", machine_id="b" * 32))
    both = "hostname; cat /etc/machine-id file /dev/shm/file; echo now | tee file > /dev/shm/file"
    assert (await copy.sh(both)).split() == ["copy", "b" * 32, "then", "then"]
    await machine.wake()
    assert (await machine.sh(both)).split() == ["first", "a" * 32, "then", "then"]


@pytest.mark.parametrize("bench", [pytest.param("qemu", marks=pytest.mark.heavy(seconds=15))], indirect=True)
async def test_only_a_long_save_is_abandoned_and_the_guest_then_runs_on(machine):
    async def undo():
        await machine.vm.run()
        await machine.guest.resume()

    await machine.save(lambda: True)
    await undo()
    digest = await machine.sh("yes | head -c 150M > /dev/shm/file; cksum /dev/shm/file")
    answers = itertools.count()
    with pytest.raises(SaveAbandoned):
        await machine.save(lambda: next(answers) > 20)
    await undo()
    await machine.save()
    await machine.vm.kill()
    await machine.wake()
    assert await machine.sh("cksum /dev/shm/file") == digest


@pytest.mark.parametrize("bench", [pytest.param("qemu", marks=pytest.mark.heavy(seconds=15))], indirect=True)
async def test_what_a_guest_changes_after_a_copy_ahead_is_saved_too(machine):
    for word in ("first", "second"):  # With a RAM file that is shared, and then with its own.
        await machine.sh(f"yes {word} | head -c 100M 1<> /dev/shm/file")
        async with machine.vm.copied_ahead():
            assert machine.folder.partial_ram.exists() == (word == "first")
        assert not machine.folder.partial_ram.exists()
        async with machine.vm.copied_ahead():
            digest = await machine.sh("head -c 3M /dev/urandom 1<> /dev/shm/file; cksum /dev/shm/file")
            await machine.save()
            await machine.vm.kill()
        await machine.wake()
        assert await machine.sh("cksum /dev/shm/file") == digest


async def test_a_guest_that_has_ejected_its_disk_starts_on_another_in_another_folder(bench):
    first, second = await bench.machine(), await bench.machine()
    await first.wake()
    await first.vm.resize_disk(PROVISION.disk_size)
    await first.guest.prepare(replace(PROVISION, machine_id="b" * 32))
    await first.sh("touch rehearsal; sync")
    await first.guest.pause()
    assert (await first.guest.resume()).machine_id is None
    await first.guest.eject()
    shutil.rmtree(second.folder.path)
    await first.vm.move_to(second.folder, await second.disk())
    second.vm, second.guest = first.vm, first.guest
    await second.vm.resize_disk(PROVISION.disk_size)
    await second.guest.start(PROVISION)
    assert await second.sh(f"test ! -e rehearsal && cat /etc/machine-id; touch kept; {COUNTER}") == "a" * 32
    await second.snapshot()
    await second.save()
    await second.vm.kill()
    await second.wake()
    assert await second.sh(NEXT_COUNT) == "1"
    await second.start_again()
    assert await second.sh("ls") == "kept"


async def test_a_vm_outlives_its_driver_and_the_next_adopts_it_running_or_saved(bench, machine):
    async def adopt():
        machine.guest.disconnect()
        await machine.vm.release()  # As the end of the service's process would.
        await bench.driver.close()
        bench.driver, machine.guest = bench.new_driver(), Guest()
        machine.vm = await bench.driver.adopt(machine.folder)
        await machine.vm.use_disk(await machine.disk())
        await machine.vm.run()
        assert (machine.vm.pid, (await machine.guest.connect(machine.vm)).machine_id) == (pid, "a" * 32)

    async def is_hung_up():
        return (await machine.run(["pgrep", "-x", "cat"]))[1] == 1

    pid = machine.vm.pid
    await machine.sh(COUNTER)
    await machine.guest.exec(Exec(["cat"]))
    await adopt()
    await eventually(is_hung_up)
    assert await machine.sh(NEXT_COUNT) == "1"
    await machine.save()
    await adopt()
    assert await machine.sh(f"echo thawed > file; sync; {NEXT_COUNT}") == "2"


async def test_a_link_that_closed_while_the_guest_was_halted_can_be_opened_again(machine):
    channel, _ = await machine.guest.exec(Exec("while :; do echo tick; sleep 0.01; done"))
    await channel.read()
    await machine.vm.save()  # Which halts it, as a full disk would, with the link not paused.
    machine.guest.disconnect()
    await asyncio.sleep(0.1)
    await machine.vm.run()
    await asyncio.sleep(0.5)  # Nothing outside shows when the guest has written to the closed port.
    machine.guest = Guest()
    assert (await machine.guest.connect(machine.vm, deadline=20)).machine_id == PROVISION.machine_id


async def test_a_vm_starts_though_the_namespace_that_was_kept_ready_has_died(bench):
    launcher = bench.driver._launcher
    launcher.restock(after=0)
    await eventually(lambda: asyncio.sleep(0, launcher._spare))
    await process.Process(launcher._spare.pid).kill()
    assert await (await (await bench.machine()).start()).sh("echo up") == "up"


async def test_a_killed_vm_loses_its_memory_and_no_flushed_write(machine):
    writing = await machine.guest.write_file("by-agent", None, 0o600)
    await writing.write(b"kept")
    writing.write_eof()
    await writing.receive(FileStatus)
    make = "head -c 3M /dev/urandom > big; ln big hard; ln -s big soft; truncate -s 1G sparse; mkfifo pipe"
    look = "sha1sum big; stat -c '%n %F %a %U %h %s %Y' big hard soft sparse pipe by-agent"
    seen = await machine.sh(f"{make}; sudo chown root big; touch /dev/shm/mark; sync; {look}")
    os.kill(machine.vm.pid, signal.SIGKILL)
    await machine.vm.exited
    with pytest.raises(HypervisorError):
        await machine.sh("true")
    await machine.start_again()
    assert await machine.sh(f"{look}; test ! -e /dev/shm/mark") == seen


async def test_a_stopped_process_answers_nothing_until_it_goes_on(machine):
    psutil.Process(machine.vm.pid).suspend()
    with pytest.raises(GuestSilent):
        await machine.guest.services(deadline=0.3)
    psutil.Process(machine.vm.pid).resume()
    assert await machine.guest.services() == []


async def test_a_snapshot_has_what_was_written_before_it_and_never_changes(bench, machine):
    await machine.sh("echo before > file")
    snapshot = await machine.snapshot()
    await machine.vm.use_disk(await machine.disk())
    layer = (await bench.volumes.device(machine.name, snapshot)).path
    sealed = layer.read_bytes()
    await machine.sh("echo after > file; sync")
    assert hash(layer.read_bytes()) == hash(sealed)

    copy = await bench.machine(machine, snapshot)
    await copy.start(
        replace(PROVISION, hostname="other", machine_id="b" * 32, run_init=False, only_to_look=True)
    )
    assert (await copy.sh("cat file /etc/machine-id")).split() == ["before", "a" * 32]
    listing = await read_all(await copy.guest.list_files("home"))
    assert b"./home/agent/file//f 644 1000 1000 7 " in listing


async def test_a_new_base_lets_the_old_layers_go(bench, machine):
    def holds_deleted_layers():
        qemus = [each for each in psutil.process_iter(["name"]) if each.info["name"].startswith("qemu")]
        held = (file for each in qemus for file in open_files(each.pid) if file.st_nlink == 0)
        return any(os.path.samestat(file, layer) for file in held for layer in layers)

    for number in range(3):
        await machine.sh(f"head -c 2M /dev/urandom > noise; echo {number} >> numbers")
        snapshot = await machine.snapshot()
    layers = [layer.stat() for layer in (await machine.disk()).path.parent.iterdir()]
    base = await bench.volumes.compact(machine.name, machine.head, [snapshot])
    await bench.volumes.tidy(machine.name, [machine.head])
    assert holds_deleted_layers()
    await machine.vm.use_base(Disk(*base))
    assert not holds_deleted_layers()
    await machine.sh("echo 3 >> numbers; sync")
    await machine.start_again()
    assert (await machine.sh("cat numbers")).split() == list("0123")


def open_files(pid):
    with contextlib.suppress(OSError):  # It may have ended, or be another user's.
        for fd in os.listdir(f"/proc/{pid}/fd"):
            with contextlib.suppress(FileNotFoundError):
                yield os.stat(f"/proc/{pid}/fd/{fd}")


async def test_a_disk_grows_under_its_guest(machine):
    async def gibibytes():
        return round(int(await machine.sh("df --output=size -k / | tail -1")) / 2**20)

    assert await gibibytes() == 2
    await machine.vm.resize_disk(3 * GIB)
    await machine.guest.grow_disk(3 * GIB)
    assert await gibibytes() == 3


@pytest.mark.skipif(os.geteuid() != 0, reason="mounting a small file system needs root")
async def test_a_write_with_no_room_halts_the_vm_until_it_is_run_again(bench):
    machine = await bench.machine()
    volume = bench.folder / "volumes" / machine.name
    volume.rename(aside := bench.folder / "aside")
    volume.mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=16M", "small", volume], check=True)
    try:
        for layer in aside.iterdir():
            (volume / layer.name).write_bytes(b"" if layer.suffix == ".raw" else layer.read_bytes())
            if layer.suffix == ".raw":
                subprocess.run(["mount", "--bind", layer, volume / layer.name], check=True)
        await machine.start()
        assert not await machine.vm.is_out_of_disk()
        writing = asyncio.create_task(machine.sh("head -c 20M /dev/urandom > big; sync; sha1sum big"))
        await eventually(machine.vm.is_out_of_disk)
        assert not writing.done()
        subprocess.run(["mount", "-o", "remount,size=100M", volume], check=True)
        await machine.vm.run()
        digest = await writing
        assert not await machine.vm.is_out_of_disk()
        await machine.start_again()
        assert await machine.sh("sha1sum big") == digest
    finally:
        await machine.end()
        subprocess.run(["umount", "--lazy", volume], check=True)


async def test_a_freeze_says_whether_the_disk_changed_and_holds_flushes_until_the_thaw(machine):
    async def has_changed():
        changed = await machine.guest.freeze()
        await machine.guest.thaw()
        return changed

    assert await has_changed()
    await machine.sh("cat /etc/hostname > /dev/shm/file")
    assert not (await machine.guest.activity()).disk_changed
    assert not await has_changed()
    await machine.sh("touch file; sync")
    assert (await machine.guest.activity()).disk_changed
    assert await has_changed()

    await machine.guest.freeze()
    writing = asyncio.create_task(machine.sh("echo later > file; sync file"))
    assert not (await asyncio.wait([writing], timeout=0.5))[0]
    await machine.guest.thaw()
    await writing


async def test_the_agent_tells_of_work_and_takes_a_correction_to_its_clock(machine):
    async def clock_error(add):
        channel, clock = await machine.guest.read_clock(60)
        error = clock.time - time.time()
        channel.send(add=add)
        await channel.receive(Done)
        return round(error / 3600)

    before = await machine.guest.activity()
    await machine.sh(
        "head -c 4M /dev/urandom > big; sync; bash -c 'ulimit -t 1; while :; do :; done' || true"
    )
    await machine.guest.start_detached(Exec(["sleep", "600"], session=Session("one")))
    after = await machine.guest.activity()
    assert after.cpu_seconds - before.cpu_seconds > 0.5
    assert after.disk_bytes - before.disk_bytes >= 4 << 20
    assert (before.detached_commands, after.detached_commands) == ([], ["sleep 600"])
    await machine.guest.start_detached(
        Exec(["sleep", "600"], terminal=Terminal(24, 80), session=Session("two"))
    )
    assert after.foreground_jobs == []
    async with asyncio.timeout(60):  # A terminal's job has its launcher's name for a moment.
        while (await machine.guest.activity()).foreground_jobs != ["sleep"]:
            await asyncio.sleep(0.05)
    assert (await machine.guest.process_report(60))[0].kills == []
    assert [await clock_error(3600), await clock_error(0)] == [0, 1]
    await machine.guest.pause()
    await machine.guest.resume()
    assert await clock_error(0) == 0


async def test_a_box_has_its_users_tools_and_services_and_shuts_down_when_asked(machine):
    assert (await machine.sh("id -un; pwd; sudo id -u")).split() == ["agent", "/home/agent", "0"]
    assert "usage" in await machine.sh(["/.box/bin/sh", "-c", "box --help"])
    with pytest.raises(GuestRefused) as refusal:
        await machine.guest.read_file("/etc/shadow", None)
    assert refusal.value.code == "EACCES"

    async def is_up():
        return (await machine.run("test -e up"))[1] == 0

    script = "trap 'echo $WORD > last-words; exit' TERM; touch up; sleep 600 & wait"
    service = Service("daemon", script, None, None, {}, [], None)
    await machine.guest.configure(Setup({"WORD": "goodbye"}, [service], digest="two"))
    await eventually(is_up)
    await machine.guest.stop()
    await machine.guest.freeze()
    await machine.start_again()
    assert await machine.sh("cat last-words; sudo reboot") == "goodbye"
    shutdown = await machine.guest.wait_for_shutdown()
    assert (shutdown.restart, shutdown.init_failed) == (True, False)


async def test_an_ext4_image_with_no_programs_starts_and_keeps_what_is_written(bench):
    (tree := bench.folder / "tree").mkdir()
    (tree / "file").write_text("imported\n")
    (tree / "link").symlink_to("file")
    image = bench.folder / "ext4"
    programs.run("mke2fs", "-q", "-t", "ext4", "-b", "4096", "-d", tree, image, "2G")
    machine = await (await bench.machine(image=image)).start()
    await machine.sh("echo written >> /file; sync", user="root")
    await machine.start_again()
    assert (await machine.sh("cat /link; test ! -e /usr/bin")).split() == ["imported", "written"]


async def test_what_the_guest_sends_out_arrives_at_the_listeners(machine):
    await machine.sh(f"echo question > /dev/udp/{GATEWAY}/{DNS_PORT}")
    machine.vm.listeners.dns.settimeout(60)
    assert machine.vm.listeners.dns.recv(100) == b"question\n"


@pytest.mark.parametrize("bench", ["fake"], indirect=True)
async def test_the_root_of_a_fake_guest_has_no_hold_on_this_machine(bench, machine):
    for kind in ("user", "mnt", "pid", "net", "uts", "ipc"):
        assert await machine.sh(f"readlink /proc/self/ns/{kind}") != os.readlink(f"/proc/self/ns/{kind}")
    paths = f"/etc /usr/bin /.box/usr/bin /proc/sysrq-trigger /proc/sys/vm/drop_caches {bench.folder}"
    writable = await machine.sh(f"for each in {paths}; do test ! -w $each || echo $each; done", user="root")
    assert writable == "/etc"  # Its own.
