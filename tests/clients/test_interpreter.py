"""The code interpreter through Box's own SDK and MCP, on real kernels."""

import asyncio
import base64
import sys

import pytest

from box_client import errors
from tests.clients.test_mcp import over_http
from tests.support.manual import blocks_under, run_as_reader

PNG = b"\x89PNG"


@pytest.mark.heavy(seconds=250)
@pytest.mark.timeout(2400)
def test_the_manuals_example_and_the_mcp_tool_draw_pictures(new_host):
    async def through_mcp():
        async with over_http(host) as call:
            arguments = {"box": "analyst", "code": "print(len(sales)); sales.plot(); 1 / 0", "timeout": 600}
            return (await call.client.call_tool("run_code", arguments)).content

    host = new_host().start()
    [example] = blocks_under("interpreter", "The code interpreter", "python")
    assert run_as_reader(host, sys.executable, "-c", example) == "15\n3\n"
    assert (host.folder / "sales.png").read_bytes().startswith(PNG)

    box = host.api.box("analyst")
    box.sleep()
    text, picture = asyncio.run(through_mcp())
    assert text.text.startswith("stdout:\n3\n") and "ZeroDivisionError" in text.text
    assert picture.mime_type == "image/png" and base64.b64decode(picture.data).startswith(PNG)

    slow = box.run_code("import time; print('begun', flush=True); time.sleep(600)", timeout=10)
    assert (slow.stdout, slow.timed_out, box.run_code("len(sales)").text) == ("begun\n", True, "3")
    context = box.create_context(cwd="~/.local")
    assert box.run_code("%pwd", context=context.id).text == context.cwd == "/home/user/.local"
    box.remove_context(context.id)
    with pytest.raises(errors.NotFound):
        box.restart_context(context.id)
    assert any(each.details["command"] == "len(sales)" for each in box.events(kinds="command"))


def test_an_image_with_no_kernel_says_how_to_get_one(host, shared):
    with pytest.raises(errors.Invalid, match="pip install ipykernel"):
        host.api.run_code(shared, "1")
