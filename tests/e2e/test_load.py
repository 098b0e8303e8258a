"""Many boxes and clients at once, and what happens past the limits or when one party stalls."""

import asyncio
import contextlib
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from box_client import AsyncClient, errors, local
from box_client.client import Client
from box_client.types import ExecRequest, ExecStart, Fork
from tests.support.host import COUNTER, NEXT_COUNT, Host
from tests.support.waiting import until

BOXES, CLIENTS = 20, 200


@pytest.mark.heavy(seconds=150)
async def test_twenty_boxes_serve_two_hundred_clients_at_once(new_host):
    host = new_host().start()
    names = [host.create("crowd-0").name, *(f"crowd-{n}" for n in range(1, BOXES))]
    host.api.fork(names[0], Fork(names=names[1:]))
    for name in names[::2]:
        host.api.sleep(name)
    ssh = host.ssh_argv("NAME")[:-1]

    async def plain(name, text):
        return (await api.run(name, ExecRequest(command=f"echo $HOSTNAME {text}"))).stdout

    async def streamed(name, text):
        process = await api.start(name, ExecStart(command=f"echo $HOSTNAME {text}"))
        return b"".join([data async for data, _ in process.output()]).decode()

    async def with_a_file(name, text):
        await api.write_file(name, text, f"{(await api.info(name)).name} {text}\n".encode())
        return b"".join([data async for data in api.read_file(name, text)]).decode()

    async def after_a_checkpoint(name, text):
        await api.checkpoint(name)
        return await plain(name, text)

    async def over_ssh(name, text):
        argv = [*ssh, f"{name}@127.0.0.1", f"echo $HOSTNAME {text}"]
        process = await asyncio.create_subprocess_exec(
            *argv, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE
        )
        output = (await process.communicate())[0].decode()
        assert process.returncode == 0
        return output

    ways = (over_ssh, plain, streamed, with_a_file, after_a_checkpoint)
    calls = [(ways[n // BOXES % len(ways)], names[n % BOXES], f"client-{n}") for n in range(CLIENTS)]
    async with AsyncClient(host.api.endpoint) as api:
        answers = await asyncio.gather(*(way(name, text) for way, name, text in calls))
    assert answers == [f"{name} {text}\n" for _, name, text in calls]
    assert (host.api.status().boxes, len(host.vms())) == ({"running": BOXES}, BOXES)


@pytest.fixture(scope="module")
def strict(tmp_path_factory, common_bucket):
    limits = {"BOX_MAX_REQUESTS": 8, "BOX_MEMORY_LIMIT": "800M"}
    host = Host(tmp_path_factory.mktemp("strict"), BOX_BUCKET=common_bucket, **limits).start()
    for name in ("one", "other"):
        host.create(name)
    yield host
    host.close()


def test_past_a_limit_the_refusal_says_when_to_retry_and_others_are_served(strict):
    token = strict.api.create_token("greedy", boxes=["one"]).token
    greedy = Client(local.Endpoint(strict.url, token))
    with contextlib.ExitStack() as commands:
        for _ in range(8):
            commands.callback(greedy.start("one", ExecStart(command=["sleep", "600"])).close)
        refusal = strict.http.get("/v1/boxes", headers={"Authorization": f"Bearer {token}"})
        assert (refusal.status_code, refusal.headers["retry-after"]) == (429, "1")
        with pytest.raises(errors.Overloaded, match="BOX_MAX_REQUESTS"):
            greedy.start("one", ExecStart(command=["true"]))

        commands.callback(strict.api.start("other", ExecStart(command=["sleep", "600"])).close)
        refusal = strict.http.post(
            "/v1/boxes", json={"name": "third", "memory": "512M", "cpus": 1, "disk": "2G"}
        )
        assert (refusal.json()["error"], refusal.headers["retry-after"]) == ("no_memory", "10")
    until(lambda: strict.api.info("one").awake_because == [], "its commands have ended")
    assert greedy.info("one").state == "running"


def test_a_stalled_guest_holds_up_no_other_box_and_carries_on(strict):
    strict.sh("one", COUNTER)
    (vm := strict.vm_of("one")).send_signal(signal.SIGSTOP)
    with ThreadPoolExecutor() as threads:
        try:
            waiting = [
                threads.submit(strict.sh, "one", NEXT_COUNT),
                threads.submit(strict.api.checkpoint, "one"),
            ]
            strict.api.sleep("other")
            assert strict.ssh("other", "echo served").stdout == "served\n"
            strict.api.checkpoint("other", wait=True)
            assert [box.state for box in strict.api.boxes()] == ["running", "running"]
            assert not any(call.done() for call in waiting)
        finally:
            vm.send_signal(signal.SIGCONT)
        assert (waiting[0].result(), waiting[1].result().id) == ("1", "v1")
