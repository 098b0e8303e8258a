"""The MCP tools that finish a job: servers, sessions, pictures and cleaning up."""

import base64
import re

import pytest

from box_client import types
from tests.clients.test_mcp import do_the_manuals_job, over_http, over_stdio, visit
from tests.support.loopback import only_loopback  # noqa: F401
from tests.support.waiting import until

pytestmark = pytest.mark.usefixtures("only_loopback")


async def test_the_manuals_job_is_done_over_http(host):
    await do_the_manuals_job(host, over_http)


async def test_only_boxes_that_the_tools_made_can_be_deleted_or_given_an_expiry(host, shared):
    async with over_stdio(host) as call:
        await call("create", name="Made", memory="512M")
        await call("fork", box="made", name="made-fork")
        await call("fork", box=shared, name="made-kept")
    host.api.fork("made", types.Fork(names=["made-by-user"]))
    host.api.rename("made-kept", "made-renamed")
    async with over_http(host) as call:  # Another conversation, and the other transport.
        for own in (shared, "made-by-user", "made-renamed"):
            assert re.search(rf"(?m)^{own}: .* the user's own$", await call("boxes"))
            for when in ({}, {"after": "1s"}):
                assert own in await call("delete", fails=True, boxes=["made", own], **when)
        assert "absent" in await call("delete", fails=True, boxes=["made", "absent"])
        assert "made*" in await call("delete", fails=True, boxes=["made*"])
        assert "soon" in await call("delete", fails=True, boxes=["made"], after="soon")
        assert "set for you" in await call("create", fails=True, name="made-not", labels=["mcp=shared"])
        assert "alpine" in await call("create", fails=True, name="made-not", image="alpine")
        assert [box.expires_at for box in host.api.boxes(prefix="made")] == [None] * 4
        assert "expires" in await call("delete", boxes=["made"], after="2h")
        assert host.api.info("made").expires_at
        await call("delete", boxes=["made"], after="never")
        assert host.api.info("made").expires_at is None
        assert "box recover made" in await call("delete", boxes=["MADE", "made", "made-fork"])
    assert host.api.delete_many(["made-by-user", "made-renamed"], purge=True).problems == []
    assert host.api.boxes(prefix="made") == []


async def test_a_server_is_replaced_ended_or_reported_as_failed(host, box):
    host.sh(box, "mkdir one two; echo 1 > one/index.html; echo 2 > two/index.html")
    server = {"box": box, "port": 8000, "command": "exec python3 -m http.server 8000"}
    async with over_http(host) as call:
        failed = await call("serve", fails=True, **server | {"command": "echo no such module; exit 3"})
        assert "status 3" in failed and "no such module" in failed and host.api.services(box) == []
        assert "missing" in await call("serve", fails=True, **server, cwd="~/missing")
        assert visit(host, await call("serve", **server, cwd="~/one")).text == "1\n"
        assert visit(host, await call("serve", **server, cwd="~/two")).text == "2\n"
        for mistake in ({"cwd": "~/tow"}, {"command": "\0"}):
            assert "has been put back" in await call("serve", fails=True, **server | mistake)
        host.sh(box, "until curl -s localhost:8000; do sleep 0.1; done", timeout=60)
        until(lambda: host.api.service(box, "port-8000").status == "running", "it has settled")
        assert visit(host, await call("serve", box=box, port=8000)).text == "2\n"
        info = host.api.info(box)
        assert (info.http_port, info.public, info.public_ports) == (8080, False, [])
        assert "Service port-8000: running" in await call("sessions", box=box)
        ended = await call("sessions", box=box, id="port-8000", end=True)
        assert ended.startswith("Service port-8000: stopped") and '"GET / HTTP/1.1" 200' in ended
        assert "Nothing listens" in await call("serve", box=box, port=8000)
        await call("run", box=box, command=server["command"], detach=True)
        host.sh(box, "until grep -q ':1F40 00000000:0000 0A' /proc/net/tcp; do sleep 0.1; done", timeout=60)
        assert "Something else" in await call("serve", fails=True, **server)


async def test_sessions_are_listed_read_awaited_and_ended(host, box):
    async with over_http(host) as call:

        async def detach(command):
            return re.search(r"session (\w+)", await call("run", box=box, command=command, detach=True))[1]

        assert await call("sessions", box=box) == "There are no sessions or services."
        job = await detach("until test -e go; do sleep 0.1; done; seq 20000; exit 4")
        endless = await detach("echo begun; exec sleep 600")
        assert f"Session {job}: running, 'until" in await call("sessions", box=box)
        await call("write", box=box, path="go", content="")
        done = await call("sessions", box=box, id=job, wait=60)
        assert (
            "exit code 4" in done
            and "only the end" in done
            and done.endswith("\n20000\n")
            and len(done) < 17_000
        )
        assert "Give the id" in await call("sessions", fails=True, box=box, end=True)
        assert "no session" in await call("sessions", fails=True, box=box, id="absent", end=True)
        assert re.search(r"running, .*\nbegun\n$", await call("sessions", box=box, id=endless))
        assert "exit code 143" in await call("sessions", box=box, id=endless, end=True)


async def test_read_goes_by_what_is_there_and_not_by_its_name(host, box):
    handle = host.api.box(box)
    pictures = {"png": b"\x89PNG\r\n\x1a\n", "jpeg": b"\xff\xd8\xff\xe0", "webp": b"RIFF\n\0\0\0WEBP"}
    async with over_http(host) as call:
        for kind, signature in pictures.items():
            handle.write("shot", content := signature + bytes(range(256)) * 2000)
            picture = await call("read", box=box, path="~/shot")
            assert (picture.mime_type, base64.b64decode(picture.data)) == (f"image/{kind}", content)
        handle.run("truncate -s 4M shot; mkdir -p d/sub; echo 404 > d/a.png; ln -s sub $'d/b\\nc'")
        assert "smaller copy" in await call("read", fails=True, box=box, path="shot")
        assert await call("read", box=box, path="d/a.png") == "404\n"
        listed = (await call("read", box=box, path="~/d")).splitlines()
        assert [line.split(" ", 5)[5] for line in listed] == ["a.png", "b\\nc -> sub", "sub/"]
        assert listed[0].startswith("644 agent 4 20")
        page = await call("read", box=box, path="d", offset=2, limit=1)
        assert page == f"{listed[1]}\n[Lines 2 to 2. For more, read with offset=3.]"
        assert "only 3" in await call("read", box=box, path="d", offset=9)
        assert "empty" in await call("read", box=box, path="d/sub")
        assert "Not a regular file" in await call("read", fails=True, box=box, path="/dev/zero")


async def test_a_fork_is_compared_with_the_box_that_it_came_from(host, box):
    async with over_http(host) as call:
        await call("write", box=box, path="/workspace/a", content="old\n")
        await call("fork", box=box, name="compared")
        await call("run", box="compared", command="echo newer > a; printf '\\0' > b", cwd="/workspace")
        against = {"box": "compared", "since": f"{box}@", "path": "/workspace"}
        assert await call("history", **against) == "changed /workspace/a\nadded /workspace/b"
        patch = await call("history", **against, patch=True)
        assert "-old\n+newer\n" in patch and "Not in the patch: /workspace/b" in patch
        assert "need `since`" in await call("history", fails=True, box=box, patch=True)
        await call("delete", boxes=["compared"])
