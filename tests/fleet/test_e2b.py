"""E2B's API through a host that has none of the sandboxes."""

import pytest

from tests.service import test_e2b_calls, test_e2b_sandboxes
from tests.support.e2b_wire import Api, Sandbox, send
from tests.support.waiting import until

REUSED = {
    test_e2b_sandboxes: """
        api
        test_a_sandbox_is_an_ordinary_box
        test_other_boxes_are_out_of_its_reach
        test_a_key_that_is_sent_again_makes_no_second_one
        test_scopes_roles_and_quotas_apply
        test_a_pass_opens_one_sandbox_for_as_long_as_its_token_lasts
        test_ports_are_public_only_for_one_who_may_make_them_so
        test_a_snapshot_stays_as_it_was_taken_until_its_name_is_used_again
    """,
    test_e2b_calls: """
        sandbox
        test_a_malformed_stream_gets_an_error_in_its_last_frame
        test_a_pause_ends_the_streams_and_not_the_commands
        test_an_upload_that_is_cut_short_leaves_the_old_file
        test_a_client_with_no_sandbox_url_calls_at_a_ports_own
    """,
}
globals().update({name: getattr(module, name) for module, names in REUSED.items() for name in names.split()})


@pytest.fixture(scope="module")
def own_host(trio):
    trio[0].api.drain_host("a")
    return trio[0]


host = test_e2b_sandboxes.host


def test_a_handle_works_through_any_host_and_after_a_move(trio, host, sandbox):
    sandbox.sh("echo moved > /dev/shm/file")
    host.api.move(sandbox.name)
    for each in trio:
        assert Sandbox(Api(each), sandbox.handle).sh("cat /dev/shm/file") == "moved"
        assert send(each, "GET", "/files", params=sandbox.signed("/dev/shm/file")).text == "moved\n"


def test_a_paused_sandbox_outlives_its_host_and_a_running_one_is_paused_on_time(fleet):
    a, b = fleet.start("a", "b")
    a.api.drain_host("a")
    paused, running = Api(a).create(), Api(a).create(autoPause=True)
    paused.sh("echo kept > file")
    paused.post("pause")
    b.wait_for_uploads()
    running.post("timeout", timeout=5)
    a.api.resume_host("a")
    b.lose()
    until(lambda: Api(a).names(state="paused") == [running.name, paused.name], "both are paused")
    assert paused.health() == 502
    paused.post("connect", 201)
    assert paused.sh("cat file") == "kept"
