"""The E2B sandbox of openai-agents, with a scripted model in place of a real one."""

import asyncio
import io
import json
from pathlib import Path

import e2b
import pytest
from agents import Model, ModelResponse, RunConfig, Runner, Usage
from agents.extensions.sandbox.e2b import E2BSandboxClient, E2BSandboxClientOptions
from agents.sandbox import LocalSnapshotSpec, Manifest, SandboxAgent, SandboxRunConfig
from agents.sandbox.capabilities import Shell
from agents.sandbox.entries import File
from driving import until, visit
from openai.types.responses import ResponseFunctionToolCall, ResponseOutputMessage, ResponseOutputText

MANIFEST = Manifest(entries={"notes/brief.txt": File(content=b"six times seven")})


class Scripted(Model):
    """Runs one command, and answers with what that gave."""

    async def get_response(self, system_instructions, input, *arguments, **options):
        if outputs := [each["output"] for each in input if each.get("type") == "function_call_output"]:
            text = ResponseOutputText(type="output_text", text=outputs[0], annotations=[])
            item = ResponseOutputMessage(
                id="2", type="message", role="assistant", status="completed", content=[text]
            )
        else:
            arguments = json.dumps({"cmd": "cat notes/brief.txt; echo =$((6 * 7))", "yield_time_ms": 30_000})
            item = ResponseFunctionToolCall(
                type="function_call", call_id="1", name="exec_command", arguments=arguments
            )
        return ModelResponse([item], Usage(), None)

    def stream_response(self, *arguments, **options):
        raise NotImplementedError


def options(**more):
    return E2BSandboxClientOptions(sandbox_type="e2b", timeout=3600, **more)


def test_an_agent_works_in_a_sandbox_and_leaves_none():
    agent = SandboxAgent(name="worker", model=Scripted(), default_manifest=MANIFEST, capabilities=[Shell()])
    config = RunConfig(
        sandbox=SandboxRunConfig(client=E2BSandboxClient(), options=options()), tracing_disabled=True
    )
    assert (
        "six times seven=42" in asyncio.run(Runner.run(agent, "Work it out.", run_config=config)).final_output
    )
    assert e2b.Sandbox.list().next_items() == []


def test_a_session_serves_a_port_and_is_paused_and_resumed():
    async def story():
        client = E2BSandboxClient()
        session = await client.create(
            manifest=MANIFEST, options=options(pause_on_exit=True, exposed_ports=(8000,))
        )
        async with session:
            await session.write(Path("made.bin"), io.BytesIO(b"\0\xff"))
            assert (await session.exec("echo no >&2; exit 3")).exit_code == 3
            assert (await session.exec("python3 -m http.server 8000 >/dev/null 2>&1 &")).ok()
            endpoint = await session.resolve_exposed_port(8000)
            until(lambda: visit(f"{endpoint.host}:{endpoint.port}", "/made.bin") == (200, b"\0\xff"))
            terminal = await session.pty_exec_start("cat", tty=True, yield_time_s=1)
            typed = await session.pty_write_stdin(
                session_id=terminal.process_id, chars="ping\n", yield_time_s=5
            )
            assert b"ping" in typed.output
        [paused] = e2b.Sandbox.list().next_items()
        assert paused.state.value == "paused"
        async with await client.resume(session.state) as again:
            assert (await again.read(Path("made.bin"))).read() == b"\0\xff"
            assert again.state.sandbox_id == paused.sandbox_id
        assert e2b.Sandbox.kill(paused.sandbox_id)

    asyncio.run(story())


@pytest.mark.parametrize("persistence", ["tar", "snapshot"])
def test_a_workspace_outlives_its_sandbox(persistence, tmp_path):
    async def story():
        client, kept = E2BSandboxClient(), LocalSnapshotSpec(base_path=tmp_path)
        session = await client.create(snapshot=kept, options=options(workspace_persistence=persistence))
        async with session:
            await session.write(Path("work"), io.BytesIO(b"done"))
        assert e2b.Sandbox.list().next_items() == []
        async with await client.resume(session.state) as again:
            assert (await again.read(Path("work"))).read() == b"done"

    asyncio.run(story())
    for each in e2b.Sandbox.list_snapshots().next_items():
        assert e2b.Sandbox.delete_snapshot(each.snapshot_id)
