"""The tests of every way into a box, run through a host that has no box."""

import contextlib
import shlex
import subprocess

import pytest

from tests.clients import test_sprites as sprites
from tests.e2e import test_ssh as openssh
from tests.fake.host import FakeHost
from tests.service import (
    test_copying,
    test_exec,
    test_files,
    test_front_ends,
    test_mcp_jobs,
    test_paths,
    test_sessions,
    test_ssh,
    test_urls,
)
from tests.support.fleet import Fleet

REUSED = {
    test_exec: """
        test_exit_statuses_are_a_shells
        test_the_websocket_speaks_the_documented_framing
        test_a_disconnect_hangs_up_attached_commands_and_spares_detached_ones
        test_signals_to_the_cli_reach_the_command
    """,
    test_files: """
        test_bytes_go_in_and_out_under_any_name
        test_an_upload_that_breaks_off_leaves_the_old_content
    """,
    test_copying: "test_the_same_is_excluded_in_each_direction_and_is_never_read",
    test_paths: "handle test_folders_are_made_moved_and_removed test_a_list_gives_kinds_owners_and_times",
    test_mcp_jobs: "test_the_manuals_job_is_done_over_http",
    test_sessions: """
        test_only_recent_output_is_kept_but_a_client_that_is_attached_misses_none
        test_output_is_read_without_a_websocket
    """,
    test_front_ends: "new_token test_a_refused_caller_is_not_asked_for_its_body",
    test_urls: """
        web
        browser
        test_a_request_that_is_not_let_in_wakes_nothing
        test_bodies_are_streamed_both_ways
        test_boxs_credentials_never_reach_the_guest_and_the_guests_own_do
        test_websockets_pass_through
        test_making_a_url_private_ends_the_connections_of_strangers
        test_forward_carries_any_tcp_port_with_half_closes
    """,
    test_ssh: """
        test_death_by_a_signal_is_reported_as_sshd_does_and_by_box_ssh_as_a_shell_does
        test_an_unknown_box_is_named
        test_a_remote_forward_reaches_out_of_the_box_even_after_a_sleep
        test_sessions_share_a_control_master_across_a_sleep
    """,
    openssh: """
        test_a_command_has_its_own_streams_and_status
        test_a_reader_that_leaves_ends_the_command
        test_sftp_works
        test_a_terminal_takes_resizes_ctrl_c_and_end_of_file
        test_the_agent_is_forwarded
        web_server_in_box
        test_local_and_dynamic_forwards_reach_into_the_box_and_wake_it
    """,
    sprites: """
        only_loopback
        client
        sprite
        folder
        test_commands
        test_sessions_outlive_their_clients
        test_services_and_the_proxy
    """,
}
globals().update({name: getattr(module, name) for module, names in REUSED.items() for name in names.split()})


@pytest.fixture(scope="module")
def host(tmp_path_factory, postgres, s3):
    folder = tmp_path_factory.mktemp("pair")
    with contextlib.closing(Fleet(folder, FakeHost, postgres, s3, BOX_FLEET_LEASE="30s")) as fleet:
        front, _ = fleet.start("front", "back")
        front.api.drain_host("front")
        yield front
        assert front.catalog("SELECT name FROM boxes") == []


@pytest.fixture(scope="module")
def shared(host):
    return host.create("shared").name


def test_mcp_runs_a_command(host, shared):
    call = {"name": "run", "arguments": {"box": shared, "command": "echo $((6 * 7))-$(hostname)"}}
    body = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": call}
    answer = host.http.post("/mcp", json=body, headers={"Accept": "application/json, text/event-stream"})
    assert "42-shared" in answer.text


def test_a_reader_that_leaves_is_heard_behind_input_that_nothing_reads(host, shared):
    pipeline = f"cat /dev/zero | {shlex.join(host.ssh_argv(shared, 'sleep 1; yes'))} | head -1"
    assert subprocess.check_output(["bash", "-c", pipeline], timeout=60) == b"y\n"
