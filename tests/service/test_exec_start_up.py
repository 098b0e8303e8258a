"""Loading modules is most of the time that `box exec` takes."""

import re

HEAVY = """
    aiohttp anyio asyncio certifi click.shell_completion dotenv h11 httpcore httpx mcp rich subprocess
    websockets.asyncio websockets.legacy
    box_app box_cli.boxes box_cli.sessions box_client.client box_client.routes box_client.types
"""


def test_box_exec_loads_no_heavy_module(host, shared):
    env = {"PYTHONVERBOSE": "1"}  # Unlike `-X importtime`, this shows what importlib is asked for too.
    done = host.cli("exec", shared, "--", "sh", "-c", "echo ran; exit 3", status=3, env=env)
    loaded = set(re.findall(r"(?m)^import '([\w.]+)'", done.stderr))
    assert done.stdout == "ran\n"
    assert {"box_cli.exec", "websockets.sync.client"} <= loaded
    assert not loaded & set(HEAVY.split())
