"""The recipe in docs/assistants.md, as far as it goes without an API key."""

from box_client.types import NetworkPolicy

# The SDK starts its bundled CLI and asks what it can do. With no prompt, there is no call to a model.
GREETING = """
import asyncio
from claude_agent_sdk import ClaudeAgentOptions, ClaudeSDKClient

async def main():
    async with ClaudeSDKClient(ClaudeAgentOptions(permission_mode="bypassPermissions")) as client:
        print(*(command["name"] for command in (await client.get_server_info())["commands"]))

asyncio.run(main())
"""
ENV = {"CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1", "CLAUDE_CODE_STREAM_CLOSE_TIMEOUT": "600000"}


def test_the_sdk_starts_its_cli_in_a_box(host, new_box):
    box = new_box(memory="2G", disk="10G", network=NetworkPolicy(mode="list", allow=["mirrors"]))
    host.sh(box, "python3 -m venv ~/sdk && ~/sdk/bin/pip install claude-agent-sdk==0.2.205")
    commands = host.sh(box, ["/home/agent/sdk/bin/python", "-c", GREETING], cwd="/workspace", env=ENV)
    assert "compact" in commands.split()
