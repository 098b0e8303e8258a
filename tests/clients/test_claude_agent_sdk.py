"""The recipe in docs/assistants.md, against a mock of the API in a network that leads nowhere else."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import sites
from tests.support.host import BOX

pytestmark = [pytest.mark.heavy(seconds=300), pytest.mark.timeout(2400)]

MANUAL = Path(__file__).parents[2] / "docs/assistants.md"
KEY = "sk-ant-api03-what-the-box-must-never-hold"
AGENT = """
import asyncio, os
from claude_agent_sdk import ClaudeAgentOptions, ResultMessage, query

async def main():
    print("It holds", os.environ["ANTHROPIC_API_KEY"], flush=True)
    options = ClaudeAgentOptions(permission_mode="bypassPermissions")
    async for message in query(prompt="Hello", options=options):
        if isinstance(message, ResultMessage):
            print("It was told", message.result)

asyncio.run(main())
"""
ENV = {
    "ANTHROPIC_BASE_URL": "https://api.test",
    "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
    "CLAUDE_CODE_STREAM_CLOSE_TIMEOUT": "1800000",
    "PIP_NO_INDEX": "1",
    "PIP_FIND_LINKS": "/home/agent/wheels",
}
USAGE = {"input_tokens": 1, "output_tokens": 1}
MESSAGE = {
    "id": "msg_1",
    "type": "message",
    "role": "assistant",
    "model": "mock",
    "content": [],
    "usage": USAGE,
}
EVENTS = [
    {"type": "message_start", "message": MESSAGE},
    {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}},
    {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": "by the mock"}},
    {"type": "content_block_stop", "index": 0},
    {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": USAGE},
    {"type": "message_stop"},
]


def answer_prompt(site):
    site.server.sites.requests.append(sites.Request(site.command, site.path, site.headers, site._body()))
    stream = "".join(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in EVENTS)
    site._answer(200, stream.encode(), {"Content-Type": "text/event-stream"})


def test_the_agent_uses_an_api_key_that_its_box_never_holds(office, office_host, tmp_path, monkeypatch):
    monkeypatch.setattr(sites.Site, "do_POST", answer_prompt)
    recipe = re.search(r"(?s)```sh\nbox create coder\n(.*?)```", MANUAL.read_text())[1]
    (tmp_path / "my_agent.py").write_text(AGENT)
    # No registry can be reached from the office, so the box is brought its packages.
    download = [sys.executable, "-m", "pip", "download", "-q", "--only-binary=:all:", "--python-version=3.13"]
    package = re.search(r"claude-agent-sdk==[\d.]+", recipe)[0]
    subprocess.run([*download, "-d", tmp_path / "wheels", package], check=True)
    office_host.create("coder", memory="2G", disk="10G", env=ENV)
    office_host.cli("cp", tmp_path / "wheels", "coder:/home/agent")

    subprocess.run(
        [
            *office_host.prefix,
            "env",
            "-C",
            tmp_path,
            "bash",
            "-ec",
            recipe.replace("api.anthropic.com", "api.test"),
        ],
        env={**office_host.env, "ANTHROPIC_API_KEY": KEY, "PATH": f"{Path(BOX).parent}:{os.environ['PATH']}"},
        stdin=subprocess.DEVNULL,
        check=True,
    )
    (session,) = office_host.api.sessions("coder")
    with office_host.api.attach("coder", session.id) as agent:
        said = ""
        for data, _ in agent.output():
            said += data.decode()
            assert KEY not in said
    assert "It holds" in said and "It was told by the mock" in said, said
    prompts = [request for request in office.sites.requests if request.path.startswith("/v1/messages")]
    assert {request.headers["x-api-key"] for request in prompts} == {KEY}
