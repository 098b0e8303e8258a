"""A sandbox is an ordinary box, with a timeout: what E2B's API may and may not do to it."""

import socket
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime, timedelta
from urllib.parse import urlsplit

import pytest

from box_client.types import BoxSettings, Fork, NetworkPolicy
from tests.service.test_port_urls import serve
from tests.support.e2b_wire import Api, Sandbox, send
from tests.support.waiting import throughout, until

HOUR = 3600


@pytest.fixture
def host(own_host):
    yield own_host
    for box in own_host.api.boxes():
        own_host.api.delete(box.name, purge=True)
    for token in own_host.api.tokens():
        if not token.name.startswith("admin"):
            own_host.api.revoke_token(token.name)


@pytest.fixture
def api(host):
    return Api(host)


def with_token(host, name, **limits):
    return Api(host, host.api.create_token(name, **limits).e2b_key)


def names(host):
    return [box.name for box in host.api.boxes()]


def test_a_sandbox_is_an_ordinary_box(host, api):
    metadata = {"job": "7", "long": "x" * 300, "a=b": "c"}
    sandbox = api.create(metadata=metadata, envVars={"WORD": "$HOME"})
    sandbox.sh("echo one > file")
    [listed] = host.json("list", "--label", "job=7")
    assert (listed["name"], listed["labels"], listed["e2b"]) == (sandbox.name, ["job=7"], "sandbox")
    assert sandbox.info()["metadata"] == metadata
    assert host.ssh(sandbox.name, "cat file; echo $WORD $USER").stdout == "one\n$HOME user\n"
    checkpoint = host.api.checkpoint(sandbox.name).id
    sandbox.sh("echo two > file")
    host.api.restore(sandbox.name, checkpoint)
    assert sandbox.sh("cat file") == "one"
    first = next(host.api.events(sandbox.name, kinds="command"))
    assert "echo one" in first.details["command"]
    assert first.by.startswith("token admin") and first.by.endswith("through E2B's API")

    host.api.sleep(sandbox.name)
    assert (sandbox.info()["state"], sandbox.health(), host.state(sandbox.name)) == ("running", 200, "asleep")
    assert sandbox.sh("cat file") == "one"


def test_other_boxes_are_out_of_its_reach(host, api):
    host.create("precious")
    host.api.fork((sandbox := api.create()).name, Fork(names=["kept"]))
    assert api.names() == [sandbox.name]
    for name in ("precious", "kept"):
        for action in ("connect", "pause", "timeout", "fork", "snapshots"):
            body = {"timeout": 1} if action in ("connect", "timeout") else {}
            assert "no sandbox" in api.refusal(404, "POST", f"/sandboxes/{name}/{action}", body)
        api.refusal(404, "PUT", f"/sandboxes/{name}/network", {"allow_internet_access": False})
        api.refusal(404, "DELETE", f"/sandboxes/{name}")
        api.refusal(404, "DELETE", f"/templates/{name}")
        api.refusal(404, "POST", "/sandboxes", {"templateID": name})
        info = host.api.info(name)
        assert (info.state, info.expires_at, info.network.mode) == ("running", None, "open")


def test_one_that_times_out_is_deleted_and_can_be_recovered_for_good(host, api):
    sandbox = api.create(timeout=600)
    sandbox.sh("echo last words > file")
    host.clock.advance(600)
    until(lambda: not names(host), "it has gone")
    assert sandbox.health() == 502
    host.cli("recover", sandbox.name)
    for action in ("connect", "pause", "connect"):
        sandbox.post(action)
    assert host.api.info(sandbox.name).expires_at is None
    assert sandbox.sh("cat file") == "last words"
    sandbox.post("timeout", timeout=60)
    assert host.api.info(sandbox.name).expires_at


def test_a_paused_one_has_no_timeout_and_stays_paused(host, api):
    sandbox, stopped = api.create(timeout=600), api.create(autoPause=True, autoPauseMemory=False, timeout=600)
    serve(host, sandbox.name, 3000)
    sandbox.post("pause", 204)
    sandbox.post("pause", 409)
    host.clock.advance(HOUR)
    host.wait_for_state(stopped.name, "stopped")
    assert api.names(state="paused") == [stopped.name, sandbox.name]
    assert sandbox.call("GET", "/files?path=a").status_code == sandbox.health() == 502
    assert sandbox.visit(3000, E2B_Traffic_Access_Token=sandbox.traffic).json()["error"] == "paused"
    assert "Connect to it first" in api.refusal(404, "POST", f"{sandbox.route}/timeout", {"timeout": 1})
    assert (host.state(sandbox.name), host.api.info(sandbox.name).expires_at) == ("asleep", None)

    sandbox.post("connect", 201, timeout=900)
    sandbox.post("connect", 200, timeout=60)
    left = datetime.fromisoformat(sandbox.info()["endAt"]) - host.clock.now()
    assert timedelta(minutes=13) < left <= timedelta(minutes=15)
    assert "only as it boots" in api.refusal(400, "POST", f"{sandbox.route}/connect", {"memoryMB": 1024})
    assert stopped.post("connect", 201, memoryMB=1024).json()["memoryMB"] == 1024


def test_traffic_resumes_one_that_asked_for_that(host, api):
    sandbox = api.create(autoPause=True, autoResume={"enabled": True}, timeout=600)
    serve(host, sandbox.name, 3000)
    host.clock.advance(600)
    until(
        lambda: sandbox.info()["state"] == "paused" and host.state(sandbox.name) == "asleep", "it is paused"
    )
    assert sandbox.visit(3000).status_code == 401 and sandbox.info()["state"] == "paused"
    assert sandbox.visit(3000, E2B_Traffic_Access_Token=sandbox.traffic).json()["port"] == 3000
    assert sandbox.info()["state"] == "running"
    sandbox.post("pause", memory=False)
    assert sandbox.visit(3000, E2B_Traffic_Access_Token=sandbox.traffic).status_code == 502


def test_a_paused_one_goes_after_its_retention_unless_its_owner_keeps_it(host, api):
    going, kept, resumed = (api.create(pausedRetentionSeconds=HOUR, autoPause=True) for _ in range(3))
    host.api.change(kept.name, BoxSettings(expires="never"))
    for each in (going, kept, resumed):
        each.post("pause")
    resumed.post("connect", timeout=3 * HOUR)
    host.clock.advance(HOUR)
    until(lambda: going.name not in names(host), "it has gone")
    throughout(1.5, lambda: names(host) == sorted([kept.name, resumed.name]), "the others stay")


def test_an_expiry_that_its_owner_has_set_holds_until_a_new_timeout(host, api):
    sandbox = api.create()
    expiry = host.api.change(sandbox.name, BoxSettings(expires="30d")).expires_at
    for action in ("pause", "connect"):
        sandbox.post(action)
        assert host.api.info(sandbox.name).expires_at == expiry
    sandbox.post("timeout", timeout=600)
    assert host.api.info(sandbox.name).expires_at < expiry


def test_the_retention_counts_from_the_last_use_of_any_kind(host, api):
    unused, used, resumed = (api.create(pausedRetentionSeconds=HOUR) for _ in range(3))
    for each in (unused, used, resumed):
        each.post("pause", memory=each is not resumed)
    host.clock.advance(HOUR - 60)
    host.sh(used.name, "true")
    used.post("pause", 409)
    assert host.state(used.name) == "asleep"
    with ThreadPoolExecutor() as pool, host.holding("start") as reached:
        connecting = pool.submit(resumed.post, "connect", 201)
        reached()
        host.clock.advance(120)
        until(lambda: unused.name not in names(host), "the unused one has gone")
    connecting.result()
    assert names(host) == sorted([used.name, resumed.name])


def test_of_two_who_resume_it_at_once_the_longer_timeout_holds(host, api):
    (sandbox := api.create()).post("pause", memory=False)
    other = with_token(host, "other")
    with ThreadPoolExecutor() as pool:
        with host.holding("start") as reached:
            first = pool.submit(sandbox.post, "connect", 201, timeout=60)
            reached()
            second = pool.submit(other.ask, "POST", f"{sandbox.route}/connect", {"timeout": 9 * HOUR}, 200)
            until(
                lambda: (
                    '"other"' in host.catalog("select config from boxes where name=?", sandbox.name)[0][0]
                ),
                "it waits",
            )
        first.result(), second.result()
    assert host.api.info(sandbox.name).expires_at - host.clock.now() > timedelta(hours=8)


def test_a_pause_that_failed_is_finished_as_it_was_asked_for(host, api):
    sandbox = api.create(autoPause=True, autoPauseMemory=False)
    with host.failing("freeze"):
        sandbox.post("pause", 502)
    host.clock.advance_until(lambda: host.state(sandbox.name) != "running", "it is at rest", 15)
    assert host.state(sandbox.name) == "asleep"


def test_timeouts_passes_and_signed_urls_outlast_the_service(new_host):
    host = new_host().start()
    api = Api(host)
    pausing, lasting = api.create(autoPause=True, timeout=600), api.create()
    lasting.sh("echo kept > file")
    host.api.sleep(pausing.name)
    host.stop()
    host.clock.advance(600)
    host.start()
    assert send(host, "GET", "/files", params=lasting.signed("file")).text == "kept\n"
    until(lambda: api.names(state="paused") == [pausing.name], "it is paused")
    assert lasting.sh("cat file") == "kept"


def test_a_pause_that_a_crash_cut_short_is_finished(new_host):
    host = new_host().start()
    sandbox = Api(host).create()
    with host.holding("freeze") as reached, socket.create_connection(address_of(host)) as client:
        client.sendall(request(host, f"{sandbox.route}/pause", "{}"))
        reached()
        host.kill()
    host.start()
    host.wait_for_state(sandbox.name, "asleep")
    assert sandbox.info()["state"] == "paused"


def test_one_whose_maker_has_left_is_not_kept(host):
    with host.holding("start") as reached:
        with socket.create_connection(address_of(host)) as client:
            client.sendall(request(host, "/sandboxes", '{"autoPause": true}'))
            reached()
        assert len(names(host)) == 1
    until(lambda: not names(host), "it has been deleted")


def address_of(host):
    return "127.0.0.1", urlsplit(host.url).port


def request(host, path, body):
    head = f"POST {path} HTTP/1.1\r\nHost: here\r\nX-API-Key: {host.token}\r\nContent-Length: {len(body)}"
    return f"{head}\r\n\r\n{body}".encode()


def test_a_key_that_is_sent_again_makes_no_second_one(host, api):
    first, again, other = (api.create({"Idempotency-Key": key}) for key in ("one", "one", "two"))
    assert first.handle == again.handle and names(host) == sorted([first.name, other.name])


def test_a_key_that_is_sent_again_waits_for_the_first_call(host, api):
    with ThreadPoolExecutor() as pool:
        with host.holding("start") as reached:
            calls = [pool.submit(api.create, {"Idempotency-Key": "one"})]
            reached()
            calls.append(pool.submit(api.create, {"Idempotency-Key": "one"}))
            throughout(1, lambda: not calls[1].done() and not api.names(), "it is not there yet")
        assert [each.result().name for each in calls] == 2 * names(host)


def test_scopes_roles_and_quotas_apply(host, api):
    team, theirs = with_token(host, "team", boxes=["dev", "team-*"], max_boxes=2), api.create()
    sandbox = team.create()
    assert sandbox.name.startswith("team-sbx-") and team.names() == [sandbox.name]
    assert "outside your scope" in team.refusal(403, "POST", f"{theirs.route}/connect")
    assert sandbox.post("snapshots", name="ready").json()["snapshotID"].startswith("team-snap-")
    assert "your quota is 2" in team.refusal(403, "POST", "/sandboxes", {})
    assert "your quota is 2" in team.refusal(403, "POST", f"{sandbox.route}/fork", {})
    api.refusal(404, "POST", "/sandboxes", {"templateID": "ready"})  # Another's names are not the admin's.
    assert "needs a prefix" in with_token(host, "one", boxes=["dev"]).refusal(403, "POST", "/sandboxes", {})

    user, before = with_token(host, "user", role="use"), sandbox.info()["endAt"]
    used = Sandbox(user, user.ask("POST", f"{sandbox.route}/connect", {"timeout": 9 * HOUR}).json())
    assert used.sh("echo in") == "in" and sandbox.info()["endAt"] == before
    sandbox.post("pause")
    assert "role manage" in user.refusal(403, "POST", f"{sandbox.route}/connect")


def test_a_pass_opens_one_sandbox_for_as_long_as_its_token_lasts(host, api):
    client = with_token(host, "client")
    sandbox, other = client.create(), client.create()
    sandbox.sh("echo private > file")
    for wrong in ("", other.access, sandbox.traffic, client.key, sandbox.access.replace("client", "admin")):
        assert sandbox.health(X_Access_Token=wrong) == 401
    only_traffic = {"X-Access-Token": "", "E2B-Traffic-Access-Token": sandbox.traffic}
    for path in ("/execute", "/files?path=a", "/filesystem.Filesystem/Stat"):
        assert sandbox.call("POST", path, only_traffic, json={"code": "1"}).status_code == 401
    assert (
        send(host, "GET", "/v1/boxes", headers={"Authorization": f"Bearer {sandbox.access}"}).status_code
        == 401
    )

    # A box that takes its name is another box.
    host.api.delete(name := other.name)
    host.api.rename(api.create().name, name)
    serve(host, name, 3000)
    assert (
        other.health() == 502 and other.visit(3000, E2B_Traffic_Access_Token=other.traffic).status_code == 401
    )

    assert send(host, "GET", "/files", params=sandbox.signed("file")).text == "private\n"
    host.api.revoke_token("client")
    until(lambda: sandbox.health() == 401, "every host knows")
    assert send(host, "GET", "/files", params=sandbox.signed("file")).status_code == 401


def test_ports_are_public_only_for_one_who_may_make_them_so(host, api):
    asking = {"network": {"allowPublicTraffic": True}}
    manager = with_token(host, "manager", role="manage")
    assert "BOX_E2B_PUBLIC_PORTS" in manager.refusal(403, "POST", "/sandboxes", asking)
    public = api.create(**asking)
    serve(host, public.name, 3000)
    seen = public.visit(3000, E2B_Traffic_Access_Token=public.traffic, Authorization=f"Bearer {manager.key}")
    assert seen.status_code == 200 and public.traffic not in seen.text and manager.key not in seen.text
    [fork] = manager.ask("POST", f"{public.route}/fork", {}).json()
    assert Sandbox(manager, fork["sandbox"]).visit(3000).status_code == 401
    adding = {"BOX_TOKEN": manager.key}
    assert "role admin" in host.cli("url", public.name, "--of", 22, "--public", env=adding, status=1).stderr
    assert "Public ports" in host.cli("info", public.name).stdout
    host.cli("url", public.name, "--of", 3000, "--private")
    assert public.visit(3000).status_code == 401


def test_the_operator_can_make_public_ports_the_default(new_host):
    host = new_host(BOX_E2B_PUBLIC_PORTS="true").start()
    manager = with_token(host, "manager", role="manage")
    made = manager.create(), manager.create(network={"allowPublicTraffic": False})
    assert [host.api.info(each.name).all_ports_public for each in made] == [True, False]


@pytest.mark.parametrize(
    ("asked", "policy"),
    [
        ({"allow_internet_access": True}, NetworkPolicy(mode="open")),
        ({"allow_internet_access": False}, NetworkPolicy(mode="off")),
        ({"network": {"denyOut": ["0.0.0.0/0", "::/0"]}}, NetworkPolicy(mode="off")),
        ({"network": {"denyOut": ["0.0.0.0/0"], "allowOut": ["0.0.0.0/0"]}}, NetworkPolicy(mode="open")),
        (
            {"allow_internet_access": False, "network": {"allowOut": ["*.Site.test", "192.0.2.0/24"]}},
            NetworkPolicy(mode="list", allow=["*.site.test", "192.0.2.0/24"]),
        ),
    ],
)
def test_network_rules_become_its_policy(host, api, asked, policy):
    assert host.api.network(api.create(**asked).name) == policy


def test_a_policy_is_loosened_only_by_an_admin_even_by_way_of_a_snapshot(host, api):
    manager = with_token(host, "manager", role="manage")
    closed = manager.create(allow_internet_access=False)
    assert "Loosening" in manager.refusal(403, "PUT", f"{closed.route}/network", {})
    snapshot = closed.post("snapshots").json()["snapshotID"]
    assert (
        host.api.network(manager.create(templateID=snapshot, allow_internet_access=True).name).mode == "off"
    )
    api.ask("PUT", f"{closed.route}/network", {})
    assert host.api.network(closed.name).mode == "open"


def test_what_box_would_not_act_on_is_refused(host, api):
    unsupported = [
        *({name: {"a": {}}} for name in ("mcp", "iam", "someNewRestriction")),
        {"volumeMounts": [{"name": "a", "path": "/a"}]},
        *({"network": {"denyOut": [rule]}} for rule in ("10.0.0.0/8", "https://site.test:443")),
        {"network": {"exposeLocalhostPorts": False}},
        {"network": {"dnsServers": []}},
        {"network": {"egressProxy": {"address": "proxy.test:1080"}}},
        {"network": {"rules": {"site.test": []}}},
    ]
    for body in unsupported:
        assert "Box does not support" in api.refusal(501, "POST", "/v2/sandboxes", body)
    invalid = [
        {"timeout": -1},
        {"timeout": "soon"},
        {"memoryMB": 1},
        {"envVars": {"A=B": ""}},
        {"network": 3},
        {"network": {"allowOut": ["site.test"]}},
        {"autoResume": {"enabled": True}},
        [],
    ]
    for body in [*invalid, {"allow_internet_access": False, "network": {"allowOut": ["https://site.test"]}}]:
        api.refusal(400, "POST", "/v2/sandboxes", body)
    api.refusal(413, "POST", "/v2/sandboxes", {"metadata": {"a": "x" * 40_000}})
    for query in (
        {"limit": 0},
        {"state": "asleep"},
        {"nextToken": "x"},
        {"startedAfter": "x"},
        {"metadata": "x"},
    ):
        api.refusal(400, "GET", "/v2/sandboxes", params=query)
    for route in (
        "GET /volumes",
        "POST /secrets",
        "POST /v3/templates",
        "DELETE /templates/tags",
        "GET /sandboxes/a/logs",
    ):
        assert "Box does not support" in api.refusal(501, *route.split())
    assert "box image remove" in api.refusal(501, "DELETE", "/templates/base")
    assert "e2b_key" in Api(host, "e2b_00").refusal(401, "GET", "/v2/sandboxes")
    assert names(host) == []


def test_a_snapshot_stays_as_it_was_taken_until_its_name_is_used_again(host, api):
    sandbox = api.create()
    sandbox.sh("echo first > file; echo in memory > /dev/shm/file")
    name = sandbox.post("snapshots", 201, name="My app").json()["snapshotID"]
    info = host.api.info(name)
    assert (info.e2b, info.state, info.expires_at, api.names()) == (
        "snapshot",
        "asleep",
        None,
        [sandbox.name],
    )
    host.sh(name, "echo meddled > file")
    assert api.create(templateID="My app").sh("cat file /dev/shm/file") == "first\nin memory"
    assert "keeps its size" in api.refusal(400, "POST", "/sandboxes", {"templateID": name, "memoryMB": 1024})

    sandbox.sh("echo second > file")
    assert sandbox.post("snapshots", name="My app", memory=False).json()["snapshotID"] == name
    api.ask("DELETE", sandbox.route)
    assert api.ask("GET", "/snapshots").json() == [{"snapshotID": name, "names": ["My app"]}]
    host.api.archive(name)
    assert api.create(templateID=f"{name}:default", memoryMB=1024).sh("cat file; ls /dev/shm") == "second"
    assert len(api.ask("GET", "/snapshots", params={"name": "my APP:default"}).json()) == 1
    other = api.create()
    kept = {other.post("snapshots", name=title).json()["snapshotID"] for title in ("snap-v1", "v1")}
    assert kept < set(names(host)) and len(kept) == 2
    assert "name of an image" in api.refusal(400, "POST", f"{api.create().route}/snapshots", {"name": "base"})


def test_the_status_gives_the_address_by_which_the_service_was_reached(host):
    proxied = {"Host": "box.test", "X-Forwarded-Proto": "https"}
    found = [host.http.get("/v1/status", headers=each).json()["e2b_url"] for each in ({}, proxied)]
    assert found == [host.url, "https://box.test"]
