import asyncio
import hashlib
import os
import re
import socket
import subprocess
from pathlib import Path
from urllib.parse import urlsplit

import httpx
import pytest
from websockets.exceptions import ConnectionClosed, InvalidStatus
from websockets.sync.client import connect

from box_app.frontends.http.responses import refuse
from box_app.frontends.urls import error_pages
from box_client.errors import VmFailed
from box_client.types import AddWake, BoxSettings, DefineService
from tests.support import echo_server
from tests.support.host import BOX
from tests.support.waiting import until


def serving(host):
    host.create("web")
    host.api.write_file("web", "server.py", [Path(echo_server.__file__).read_bytes()])
    host.api.define_service("web", "server", DefineService(command=["python3", "server.py"], http_port=8000))
    return "web"


@pytest.fixture(scope="module")
def web(host):
    yield serving(host)
    host.api.delete("web", purge=True)


@pytest.fixture
def browser(host, web):
    """Has no token. Browsers and curl resolve *.localhost themselves, which Python does not."""
    headers = {"Host": urlsplit(host.api.info(web).url).netloc}
    with httpx.Client(base_url=host.url, headers=headers, trust_env=False, timeout=120) as client:
        yield client


def bearer(host):
    return {"Authorization": f"Bearer {host.token}"}


def test_a_sleeping_box_answers_its_url_and_runs_its_cron_wake_and_sleeps_again(new_host):
    web, day = serving(host := new_host().start()), 86400
    host.clock.advance(-host.clock.now().timestamp() % day + 60)  # Midnight is now a day off.
    url = host.cli("url", web).stdout.strip()
    assert url == f"http://web.localhost:{urlsplit(host.url).port}"
    curl = ["curl", "--silent", "--fail", "--noproxy", "*", "--oauth2-bearer", host.token, f"{url}/hello"]
    assert b'"/hello"' in subprocess.run(curl, capture_output=True, check=True).stdout
    host.cli("set", web, "--idle", "1m")
    host.pass_time_until_state(web, "asleep")
    host.cli("wake-at", web, "0 0 * * *", "--", "sh", "-c", "echo ran >> ticks")
    (wake,) = host.json("wake-at", web)
    again = AddWake(when="0 0 * * *", command=wake["command"], timezone=wake["timezone"])
    assert host.api.add_wake(web, again).id == wake["id"]
    assert b'"/hello"' in subprocess.run(curl, capture_output=True, check=True).stdout
    host.pass_time_until_state(web, "asleep")
    host.clock.advance(day)
    until(lambda: host.api.wakes(web)[0].last_at, "the wake has run")
    host.cli("wake-at", web, "--cancel", wake["id"])
    host.pass_time_until_state(web, "asleep")
    assert host.sh(web, "cat ticks") == "ran"


def test_a_request_that_is_not_let_in_wakes_nothing(host, web, browser):
    host.api.sleep(web)
    for headers in ({}, {"Authorization": "Bearer wrong"}, {"Cookie": f"box_login=admin.{2**33}.{'0' * 64}"}):
        assert browser.get("/", headers=headers).status_code == 401
    assert browser.get("/v1/boxes").json() == browser.get("/", headers={"Host": "no-such.localhost"}).json()
    assert browser.get("/.box/login?ticket=guess").status_code == 401
    assert host.state(web) == "asleep"
    host.cli("url", web, "--public")
    try:
        assert browser.get("/v1/boxes").json()["path"] == "/v1/boxes"
    finally:
        host.cli("url", web, "--private")
    assert browser.get("/").status_code == 401


def test_boxs_credentials_never_reach_the_guest_and_the_guests_own_do(host, browser):
    seen = browser.get(
        "/", headers={**bearer(host), "Cookie": "a=1; box_login=x; b=2", "X-Forwarded-For": "lie"}
    )
    assert host.token not in seen.text
    assert seen.json()["headers"].items() >= {"cookie": "a=1; b=2", "x-forwarded-for": "127.0.0.1"}.items()
    assert seen.headers.get_list("set-cookie") == ["own=1; Path=/"]
    seen = browser.get("/", headers={"X-Box-Token": host.token, "Authorization": "Bearer the-apps-own"})
    assert host.token not in seen.text
    assert seen.json()["headers"]["authorization"] == "Bearer the-apps-own"


def test_a_login_link_lets_one_browser_in_to_one_box_until_its_token_is_revoked(host, web, shared, browser):
    token = host.api.create_token("for-a-browser").token
    link = urlsplit(host.cli("url", web, "--login", env={"BOX_TOKEN": token}).stdout.strip())
    welcome = httpx.get(f"{host.url}{link.path}?{link.query}", headers={"Host": link.netloc}, trust_env=False)
    assert (welcome.status_code, welcome.headers["location"]) == (303, "/")
    assert browser.get(f"{link.path}?{link.query}").status_code == 401
    cookie = {"Cookie": welcome.headers["set-cookie"].partition(";")[0]}
    assert "box_login" not in browser.get("/", headers=cookie).json()["headers"].get("cookie", "")
    for headers, status in (
        ({"Origin": f"http://{link.netloc}", "Sec-Fetch-Site": "same-origin"}, 200),
        ({"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "document"}, 200),
        ({"Sec-Fetch-Site": "same-site", "Sec-Fetch-Dest": "script"}, 401),
        ({"Origin": host.api.info(shared).url}, 401),
        ({"Host": f"{shared}.localhost"}, 401),
        ({"Host": "localhost"}, 401),
    ):
        assert browser.get("/v1/boxes", headers=cookie | headers).status_code == status, headers
    host.api.revoke_token("for-a-browser")
    assert browser.get("/", headers=cookie).status_code == 401


def test_bodies_are_streamed_both_ways(host, browser):
    data = os.urandom(3 << 20)
    for content in (data, iter([data[:10], data[10:]])):
        seen = browser.post("/a%2Fb?q=%20&r", content=content, headers=bearer(host)).json()
        assert (seen["path"], seen["body"]) == ("/a%2Fb?q=%20&r", hashlib.sha256(data).hexdigest())
    with browser.stream("GET", "/slowly", headers=bearer(host)) as answer:
        parts = answer.iter_raw()
        assert next(parts) == b"first"
        assert "its URL is in use" in host.api.info("web").awake_because
        browser.get("/release", headers=bearer(host))
        assert b"".join(parts) == b"last"
    assert "does not speak HTTP" in browser.get("/nonsense", headers=bearer(host)).json()["message"]


def open_socket(host, headers):
    address = urlsplit(host.url)
    connection = socket.create_connection((address.hostname, address.port))
    url = f"ws://web.localhost:{address.port}/"
    return connect(url, sock=connection, additional_headers=headers, subprotocols=["chat"], open_timeout=120)


def test_making_a_url_private_ends_the_connections_of_strangers(host, web):
    host.api.change(web, BoxSettings(public=True))
    with open_socket(host, {}) as stranger:
        host.api.change(web, BoxSettings(public=False))
        with pytest.raises(ConnectionClosed):
            stranger.recv(timeout=120)


def test_websockets_pass_through(host, web):
    host.api.sleep(web)
    with pytest.raises(InvalidStatus, match="401"):
        open_socket(host, {}).__enter__()
    with open_socket(host, bearer(host)) as talk:
        assert (talk.subprotocol, talk.response.headers["X-Saw-Authorization"]) == ("chat", "None")
        for message in ("text", b"\0\xff"):
            talk.send(message)
            assert talk.recv() == message
        talk.send("bye")
        with pytest.raises(ConnectionClosed, match=r"4001.*done"):
            talk.recv()
    upgrade = {"Connection": "Upgrade", "Upgrade": "websocket", "Sec-WebSocket-Version": "13"}
    upgrade |= {"Sec-WebSocket-Key": "A" * 22 + "==", "Host": "web.localhost"}
    assert host.http.get("/elsewhere", headers=upgrade).status_code == 302


def test_a_stopped_box_starts_for_its_url_and_a_closed_port_is_named(host, web, browser):
    host.api.stop(web)
    assert browser.get("/", headers=bearer(host)).status_code == 200
    assert host.json("url", web, "--port", "9")["port"] == 9
    refused = browser.get("/", headers=bearer(host))
    assert host.api.change(web, BoxSettings(http_port=0)).http_port == 8000
    assert (refused.status_code, refused.json()["message"]) == (502, "Nothing in web is listening on port 9.")


def test_a_browser_gets_each_error_as_a_page_and_a_program_gets_it_as_json(host, web, browser):
    def both(path, **headers):
        page = browser.get(path, headers={**headers, "Accept": "text/html,application/xml;q=0.9,*/*;q=0.8"})
        for accepted in ("*/*", "application/json, text/html", "text/html; q=0, */*"):
            plain = browser.get(path, headers={**headers, "Accept": accepted})
            assert (plain.status_code, list(plain.json())) == (page.status_code, ["error", "message"])
        assert page.headers["content-type"] == "text/html; charset=utf-8"
        assert page.headers["content-security-policy"].startswith("default-src 'none'")
        return page

    private = both("/")
    assert private.headers["www-authenticate"] == "Bearer"
    assert "<code>box url NAME --login</code>" in private.text
    assert private.text == both("/", Host="no-such.localhost").text
    assert "<h1>You are not logged in" in both("/.box/login?ticket=guess").text
    assert "does not speak HTTP" in both("/nonsense", **bearer(host)).text
    closed = both("/", **bearer(host), Host=urlsplit(host.json("url", web, "--of", "9")["url"]).netloc)
    assert "Nothing in web is listening on port 9." in closed.text and "start its server" in closed.text


def test_a_browser_gets_the_boxs_own_error_as_it_is(host, browser):
    answer = browser.put("/", headers={**bearer(host), "Accept": "text/html"})
    assert answer.status_code == 501 and "Unsupported method" in answer.text
    assert "content-security-policy" not in answer.headers


async def test_an_error_page_escapes_its_message():
    scope, sent = {"type": "http", "headers": [(b"accept", b"text/html")]}, asyncio.Queue()
    await refuse(scope, error_pages.explaining(scope, sent.put), VmFailed("<b>{title} `<i>`"))
    assert sent.get_nowait()["status"] == 502
    assert b"<p>&lt;b&gt;{title} <code>&lt;i&gt;</code></p>" in sent.get_nowait()["body"]


def test_forward_carries_any_tcp_port_with_half_closes(host, web):
    script = (
        "import socket; client, _ = socket.create_server(('127.0.0.1', 7000)).accept(); "
        "client.sendall(client.makefile('rb').read()[::-1])"
    )
    host.run(web, ["python3", "-c", script], detach=True)
    until(lambda: ":7000" in host.sh(web, "ss -ltn"), "it listens")
    host.api.sleep(web)
    options = {"env": host.env, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([BOX, "forward", web, "0:7000"], **options) as forwarder:
        try:
            address = "127.0.0.1", int(re.search(r"1:(\d+)", forwarder.stdout.readline())[1])
            assert host.state(web) == "asleep"
            with socket.create_connection(address) as connection:
                connection.sendall(data := os.urandom(2 << 20))
                connection.shutdown(socket.SHUT_WR)
                assert connection.makefile("rb").read() == data[::-1]
            until(lambda: ":7000" not in host.sh(web, "ss -ltn"), "it has stopped listening")
            with socket.create_connection(address) as connection, pytest.raises(ConnectionResetError):
                connection.recv(1)
            assert "Nothing in web is listening on port 7000" in forwarder.stderr.readline()
        finally:
            forwarder.terminate()
    assert "not a port" in host.cli("forward", web, "70000", status=2).stderr
