import asyncio
import base64
import contextlib
import json
import re
from pathlib import Path
from urllib.parse import urlsplit

import httpx
import httpx2
import psutil
import pytest
from mcp import Client, StdioServerParameters
from mcp.client.streamable_http import streamable_http_client

from box_client.errors import Invalid, TooLarge
from box_client.mcp import editing, excerpts
from tests.support.host import BOX, SMALL
from tests.support.loopback import only_loopback  # noqa: F401
from tests.support.waiting import until

pytestmark = pytest.mark.usefixtures("only_loopback")

MANUAL = Path(__file__).parents[2] / "docs/mcp.md"


class Assistant:
    def __init__(self, client):
        self.client = client

    async def __call__(self, tool, fails=False, **arguments):
        result = await self.client.call_tool(tool, arguments)
        assert result.is_error == fails, result
        (content,) = result.content
        return content.text if content.type == "text" else content


@contextlib.asynccontextmanager
async def over_http(host, mode="auto"):
    headers = {"Authorization": f"Bearer {host.token}"}
    async with (
        httpx2.AsyncClient(headers=headers, timeout=300, trust_env=False) as http,
        Client(streamable_http_client(f"{host.url}/mcp", http_client=http), mode=mode) as client,
    ):
        yield Assistant(client)


@contextlib.asynccontextmanager
async def over_stdio(host):
    async with Client(StdioServerParameters(command=BOX, args=["mcp"], env=host.env)) as client:
        yield Assistant(client)


def over_older_http(host):
    return over_http(host, "legacy")


@pytest.mark.parametrize("connect", [over_http, over_older_http, over_stdio])
async def test_the_official_client_works(host, shared, connect):
    async with connect(host) as call:
        tools = {tool.name: tool.annotations for tool in (await call.client.list_tools()).tools}
        assert {name for name in tools if tools[name].read_only_hint} == {"boxes", "read", "history"}
        assert {name for name in tools if tools[name].destructive_hint} == {
            *("run", "run_code", "write", "edit", "restore", "delete", "serve", "sessions")
        }
        assert "shared: " in await call("boxes")
        file = {"box": shared, "path": "/tmp/mcp/a b.json"}
        await call("write", **file, content='{"é": null}')
        await call("edit", **file, old_text="null", new_text="[1]")
        assert await call("read", **file) == '{"é": [1]}'
        ran = await call("run", box=shared, command="cat mcp/*; rm -r mcp; echo no >&2; exit 3", cwd="/tmp")
        assert ran == 'Exit code 3.\nstdout:\n{"é": [1]}\nstderr:\nno\n'
        assert "No such file" in await call("read", fails=True, **file)
        assert "Did you mean shared" in await call("run", fails=True, box="shraed", command="true")


@pytest.mark.heavy(seconds=30)
async def test_the_manuals_job_is_done(host):
    await do_the_manuals_job(host, over_stdio)


async def do_the_manuals_job(host, connect):
    (job,) = re.findall(r"(?s)```text\n(.*?)```", MANUAL.read_text())
    said, sizes = {}, {key: SMALL[key] for key in ("memory", "cpus", "disk")}
    async with connect(host) as call:
        for tool, _, arguments in (line.partition(" ") for line in job.splitlines()):
            said[tool] = await call(tool, **json.loads(arguments), **(sizes if tool == "create" else {}))
        assert "site: running, 1 CPU, 512M memory" in said["create"] and "expires" in said["create"]
        assert "-Hello\n+Welcome\n" in said["history"]
        assert visit(host, said["serve"]).text == "Welcome\n"
        assert said["read"].mime_type == "image/gif"
        assert base64.b64decode(said["read"].data) == host.api.box("site").read("dot.gif")
        assert said["sessions"].startswith("Service port-8000: running")
        assert re.findall(r"(?m)^(\S+): ", await call("boxes", label="task=homepage")) == ["site"]
        assert re.search(r"(?m)^v1 \(first\) ", await call("history", box="site"))
        await call("restore", box="site", checkpoint=re.search(r"restore (\S+)\.", said["restore"])[1])
        assert await call("read", box="site", path="www/index.html") == "Hello\n"
        await call("delete", boxes=["site"])
    assert host.api.boxes(prefix="site") == []


def visit(host, answer):
    """Opens the link in a tool's answer as a browser with no token would."""
    link = urlsplit(re.search(r"http://\S+", answer)[0])
    with httpx.Client(
        base_url=host.url, headers={"Host": link.netloc}, trust_env=False, timeout=120
    ) as browser:
        assert browser.get("/").status_code == 401
        cookie = browser.get(f"{link.path}?{link.query}").headers["set-cookie"].partition(";")[0]
        return browser.get("/", headers={"Cookie": cookie})


def test_http_needs_a_token(host):
    request = {"jsonrpc": "2.0", "id": 1, "method": "tools/list"}
    headers = {"Accept": "application/json, text/event-stream"}
    assert '"restore"' in host.http.post("/mcp", json=request, headers=headers).text
    assert host.http.post("/mcp", json=request, headers={**headers, "Authorization": ""}).status_code == 401


async def test_stdio_says_when_the_service_is_not_running(new_host):
    async with over_stdio(new_host()) as call:
        assert "box serve" in await call("boxes", fails=True)


@pytest.mark.heavy(seconds=10)
async def test_long_output_is_cut_and_can_be_read_whole(host, shared):
    async with over_http(host) as call:
        ran = await call("run", box=shared, command="seq 20000")
        assert len(ran) < 17_000 and "\n1\n2\n" in ran and ran.endswith("\n20000\n")
        path, pages, offset = re.search(r"grep (\S+) for", ran)[1], [], 1
        while offset:
            page, _, notice = (
                await call("read", box=shared, path=path, offset=offset, limit=9000)
            ).partition("[")
            pages.append(page)
            offset = notice and int(re.search(r"offset=(\d+)", notice)[1])
        assert len(pages) > 2 and "".join(pages) == "".join(f"{n}\n" for n in range(1, 20001))
        assert "Killed after 1s" in await call("run", box=shared, command="sleep 600", timeout=1)
        detached = await call("run", box=shared, command="exec sleep 600", detach=True)
        host.sh(shared, ["kill", re.search(r"process (\d+)", detached)[1]])
    host.sh(shared, "rm -r /tmp/box-output")


async def test_a_huge_file_is_not_gathered(host, shared):
    host.sh(shared, "seq 20000 > /tmp/huge; truncate -s 1T /tmp/huge")
    service, file = psutil.Process(host.process.pid), {"box": shared, "path": "/tmp/huge"}
    async with over_http(host) as call:
        before = service.memory_info().rss
        assert (await call("read", **file, limit=2)).startswith("1\n2\n[Lines 1 to 2.")
        assert "over 4M" in await call("edit", fails=True, **file, old_text="1", new_text="2")
        assert service.memory_info().rss < before + (200 << 20)
    until(
        lambda: "a file is being copied" not in host.api.info(shared).awake_because, "the reading has ended"
    )
    host.sh(shared, "rm /tmp/huge")


@pytest.mark.parametrize("connect", [over_http, over_older_http])
async def test_a_client_that_leaves_hangs_its_command_up(host, shared, connect):
    def is_running():
        return host.run(shared, ["pgrep", "-fx", "sleep 601"]).exit_code == 0

    async with connect(host) as call:
        running = asyncio.create_task(call("run", box=shared, command="sleep 601", timeout=900))
        await asyncio.to_thread(until, is_running, "it runs")
        running.cancel()
        await asyncio.wait([running])
    until(lambda: not is_running(), "it has gone")


async def test_edits_side_by_side_all_land_and_keep_other_bytes(host, shared):
    box, path = host.api.box(shared), "/tmp/legacy.txt"
    box.write(path, b"caf\xe9\r\none\r\ntwo\r\nsix\r\n", mode=0o750)
    async with over_http(host) as call:
        words = ("one", "two", "six")
        await asyncio.gather(
            *(call("edit", box=shared, path=path, old_text=w, new_text=w.upper()) for w in words)
        )
        assert "not UTF-8" in await call("read", box=shared, path=path)
    assert box.read(path) == b"caf\xe9\r\nONE\r\nTWO\r\nSIX\r\n"
    assert host.api.stat(shared, path).mode == "750"
    box.run(["rm", path])


@pytest.mark.parametrize(
    ("content", "old", "new", "expected"),
    [
        (b"a\r\nb\r\nc", "a\nb", "x\ny\nz", b"x\r\ny\r\nz\r\nc"),
        (b"a\r\nb", "b", "b\nc", b"a\r\nb\r\nc"),
        (b"a\r\na\n", "a", "x\ny", b"x\r\ny\r\nx\ny\n"),
        (b"a\r\nb\r\n", "\r\n", "\n", b"a\nb\n"),
        (b"a\r\nb\r\n", "\nb", "", b"a\r\n"),
        (b"\xef\xbb\xbfa.*", ".*", r"\1", b"\xef\xbb\xbfa\\1"),
    ],
)
def test_an_edit_follows_the_line_endings_around_it(content, old, new, expected):
    assert editing.replace(content, old, new, everywhere=True)[0] == expected


@pytest.mark.parametrize(
    ("content", "old", "new", "cause"),
    [
        (b"a a", "a", "b", "2 places"),
        (b"a", "b", "c", "not in the file"),
        (b"a", "", "c", "empty"),
        ("a".encode("utf-16"), "a", "bc", "UTF-16"),
        (b"caf\xe9", "caf", "é", "must be ASCII"),
    ],
)
def test_an_edit_that_could_do_harm_is_refused(content, old, new, cause):
    with pytest.raises(Invalid, match=cause):
        editing.replace(content, old, new, everywhere=False)


async def pieces(*parts):
    for part in parts:
        yield part


async def test_pages_at_the_edges(monkeypatch):
    assert await excerpts.page(pieces(b"a\nb", b"b\nc", b"c\n"), "f", 3, 1) == "cc\n"
    assert "empty" in await excerpts.page(pieces(), "f", 1, 9)
    assert "ends before line 2" in await excerpts.page(pieces(b"a\n"), "f", 2, 9)
    long = await excerpts.page(pieces(b"a\n", "€".encode() * 20_000), "a b", 2, 9)
    assert long.startswith("€" * 13_333 + "\n[") and "tail -c +40002 'a b'" in long
    monkeypatch.setattr(excerpts, "MAX_SKIPPED", 5)
    with pytest.raises(TooLarge):
        await excerpts.page(pieces(b"no line end"), "f", 2, 9)
