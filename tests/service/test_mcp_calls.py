"""What an MCP client is told of a call that is wrong, fails or takes long."""

import asyncio
import re

import pytest

from tests.clients.test_mcp import over_http, over_older_http, over_stdio
from tests.support.loopback import only_loopback  # noqa: F401

pytestmark = pytest.mark.usefixtures("only_loopback")

# As in the official TypeScript client, which by default takes no notice of progress.
CLIENTS_PATIENCE = 60


async def test_an_unknown_argument_is_an_error_and_nothing_is_done(host, shared):
    async with over_http(host) as call:
        said = await call("run", fails=True, box=shared, command="touch /tmp/ran", workdir="/", env={})
        assert "env, workdir" in said and "cwd" in said
        assert "does not take gpus" in await call("create", fails=True, name="unmade", gpus=1)
        tools = (await call.client.list_tools()).tools
        assert {tool.input_schema["additionalProperties"] for tool in tools} == {False}
    assert host.run(shared, "test -e /tmp/ran").exit_code == 1
    assert "unmade" not in [box.name for box in host.api.boxes()]


async def test_a_detached_command_gives_its_failure_or_its_session(host, shared):
    async with over_http(host) as call:
        failed = await call("run", fails=True, box=shared, command="nosuchcmd", detach=True)
        assert "Exit code 127" in failed and "nosuchcmd: command not found" in failed
        started = await call("run", box=shared, command="sleep 600", detach=True)
    assert host.api.kill_session(shared, re.search(r"session (\w+)", started)[1]).exit_code == 143
    assert host.api.box(shared).run("nosuchcmd", detach=True).exit_code == 127


@pytest.mark.heavy(seconds=12)
async def test_a_long_call_reports_progress(host, shared):
    async def first_report(connect):
        reports = asyncio.Queue()

        async def on_progress(progress, *_):
            reports.put_nowait(progress)

        async with connect(host) as call:
            arguments = {"box": shared, "command": "sleep 600", "timeout": 600}
            calling = asyncio.create_task(
                call.client.call_tool("run", arguments, progress_callback=on_progress)
            )
            try:
                async with asyncio.timeout(CLIENTS_PATIENCE):
                    return await reports.get()
            finally:
                calling.cancel()
                await asyncio.wait([calling])

    assert all(await asyncio.gather(*map(first_report, (over_http, over_older_http, over_stdio))))


async def test_the_default_timeout_comes_before_a_client_gives_up(host):
    async with over_http(host) as call:
        (run,) = (tool for tool in (await call.client.list_tools()).tools if tool.name == "run")
    assert run.input_schema["properties"]["timeout"]["default"] < CLIENTS_PATIENCE


@pytest.mark.parametrize(
    ("origin", "status"),
    [
        ("http://localhost:6274", 200),
        ("http://127.0.0.1", 200),
        ("http://rebound.test", 403),
        ("http://shared.localhost:7070", 403),
        ("null", 403),
    ],
)
def test_only_a_page_on_loopback_may_call(host, origin, status):
    request = {"jsonrpc": "2.0", "id": 1, "method": "tools/list"}
    headers = {"Accept": "application/json, text/event-stream", "Origin": origin, "Host": "rebound.test"}
    assert host.http.post("/mcp", json=request, headers=headers).status_code == status
    latest = {**headers, "MCP-Protocol-Version": "2026-07-28"}
    assert (host.http.post("/mcp", json=request, headers=latest).status_code == 403) == (status == 403)
