"""Rules between boxes on two hosts, and ports' URLs through a third."""

import pytest

from tests.service import test_neighbours, test_port_urls
from tests.service.test_port_urls import ask, serve, with_a_name_from_an_earlier_release

REUSED = {
    test_neighbours: """
        pair
        test_a_box_is_closed_until_a_rule_names_its_port_and_is_then_woken
        test_a_closed_port_is_closed_and_a_target_that_stops_resets_its_connections
        test_a_rule_takes_an_admin_of_both_boxes_and_ends_with_that_token
        test_a_rule_does_not_lead_to_a_box_that_takes_the_name
        test_a_looser_box_is_no_way_round_a_policy
        test_a_new_box_reaches_only_boxes_that_its_maker_may_use
        test_a_grant_drives_no_box_that_reaches_further_than_the_grant
    """,
    test_port_urls: """
        shop
        test_each_port_has_a_url_that_wakes_the_box
        test_a_port_is_private_until_that_port_is_made_public
        test_a_login_opens_one_url_to_the_pages_of_its_own_box
        test_a_name_too_long_for_the_label_is_replaced_by_the_id
        test_the_sdk_calls_a_url_that_need_not_resolve
    """,
}
globals().update({name: getattr(module, name) for module, names in REUSED.items() for name in names.split()})


@pytest.fixture(scope="module")
def host(trio):
    """It has no box."""
    trio[0].api.drain_host("a")
    return trio[0]


@pytest.fixture(scope="module")
def shared(host):
    return host.create("shared").name


@pytest.fixture
def places():
    return "b", "c"


def test_a_rule_follows_both_boxes_as_they_move(host, pair):
    pair.add()
    for name, to in ((pair.api, "b"), (pair.front.name, "c")):
        host.api.move(name, to)
        assert pair.is_open()


def test_a_stored_box_named_like_a_port_is_told_from_that_port_on_every_host(fleet):
    a = with_a_name_from_an_earlier_release(fleet.new_host("a", BOX_FLEET="").start(), "3000-web")
    a.env["BOX_FLEET"] = fleet.url
    a.start()
    (b,) = fleet.start("b")
    serve(b, b.create("web", host="b").name, 3000, 8000)
    for host in (a, b):
        assert host.api.request("3000-web", "GET", "/").json()["port"] == 9000
        assert host.api.request("web", "GET", "/", 3000).json()["port"] == 3000

    url = b.api.url("web", 8000)
    fleet.postgres.replace_with_empty(fleet.url)
    assert ask(b, url, X_Box_Token=b.token).json()["port"] == 8000
