"""Each port's own URL, and the SDK's requests to a box's URLs."""

import asyncio
import hashlib
import re
import subprocess
import sys
from pathlib import Path
from urllib.parse import urlsplit

import httpx
import pytest

from box_client import errors
from box_client.client import AsyncClient
from box_client.types import BoxSettings, DefineService, Fork
from tests.support import echo_server
from tests.support.browser import chromium
from tests.support.host import SMALL
from tests.support.manual import command_in, text_of


def serve(host, name, *ports):
    """The main URL leads to the first."""
    host.api.write_file(name, "server.py", [Path(echo_server.__file__).read_bytes()])
    for port in ports:
        command = ["python3", "server.py", str(port)]
        main = port if port == ports[0] else None
        host.api.define_service(name, f"on-{port}", DefineService(command=command, http_port=main))
    return name


@pytest.fixture(scope="module")
def shop(host):
    yield serve(host, host.create("shop").name, 3000, 8000)
    host.api.delete("shop", purge=True)


def ask(host, url, method="GET", **headers):
    """With no token. Browsers and curl resolve *.localhost themselves, which Python does not."""
    parts = urlsplit(url)
    headers = {"Host": parts.netloc} | {name.replace("_", "-"): text for name, text in headers.items()}
    target = f"{host.url}{parts.path}?{parts.query}"
    return httpx.request(method, target, headers=headers, trust_env=False, timeout=120)


def cookie_from(host, link):
    return ask(host, link).headers["set-cookie"].partition(";")[0]


def test_each_port_has_a_url_that_wakes_the_box(host, shop):
    host.api.sleep(shop)
    url = host.cli("url", shop, "--of", "8000").stdout.strip()
    assert url == host.api.info(shop).url.replace("//shop.", "//8000-shop.") == host.api.url(shop, 8000)
    assert host.json("url", shop, "--of", "8000") == {"url": url, "public": False, "port": 8000}
    assert ask(host, url).json() == ask(host, url.replace("shop", "absent")).json()
    assert host.state(shop) == "asleep"
    for port, reached in ((8000, 8000), (3000, 3000), (None, 3000)):
        assert ask(host, host.api.url(shop, port), X_Box_Token=host.token).json()["port"] == reached
    outsider = host.api.create_token("by-label", boxes=["8000-*"]).token
    assert ask(host, url, X_Box_Token=outsider).status_code == 403


def test_a_port_is_private_until_that_port_is_made_public(host, shop):
    def statuses(name=shop):
        return [ask(host, host.api.url(name, port)).status_code for port in (None, 3000, 8000)]

    host.api.change(shop, BoxSettings(public=True))
    assert statuses() == [200, 401, 401]
    reader = host.api.create_token("reads-ports", role="read").token
    assert ask(host, host.api.url(shop, 8000), X_Box_Token=reader).status_code == 403
    host.api.change(shop, BoxSettings(public=False))

    manager = {"BOX_TOKEN": host.api.create_token("manages-ports", role="manage").token}
    assert "role admin" in host.cli("url", shop, "--of", 8000, "--public", env=manager, status=1).stderr
    assert host.json("url", shop, "--of", 8000, "--public")["public"]
    assert statuses() == [401, 401, 200]
    assert host.api.info(shop).public_ports == [8000]
    assert host.api.fork(shop, Fork(names=["shop-copy"]))[0].public_ports == []
    host.api.delete("shop-copy", purge=True)
    host.cli("url", shop, "--of", 8000, "--private", env=manager)
    assert statuses() == [401, 401, 401]


def test_a_login_opens_one_url_to_the_pages_of_its_own_box(host, shop, shared):
    main, front, api = (host.api.url(shop, port) for port in (None, 3000, 8000))
    assert ask(host, host.api.login_link(shop, 3000).url.replace(front, api)).status_code == 401
    of_main = cookie_from(host, host.api.login_link(shop).url)
    cookie = cookie_from(host, host.cli("url", shop, "--of", 8000, "--login").stdout.strip())
    assert [ask(host, url, Cookie=of_main).status_code for url in (main, front, api)] == [200, 401, 401]
    assert [ask(host, url, Cookie=cookie).status_code for url in (main, front, api)] == [401, 401, 200]

    other = host.api.url(shared, 3000)
    for page, status in ((main, 200), (front, 200), (other, 401), (front + "0", 401), ("null", 401)):
        assert ask(host, api, Cookie=cookie, Origin=page).status_code == status, page
        image = ask(host, api, Cookie=cookie, Referer=f"{page}/", Sec_Fetch_Site="same-site")
        assert image.status_code == status, page
    host.api.sleep(shop)
    for page, status in ((front, 204), (other, 401)):
        preflight = ask(host, api, "OPTIONS", Origin=page, Access_Control_Request_Method="PUT")
        assert preflight.status_code == status
    assert host.state(shop) == "asleep"


@pytest.mark.parametrize("domain", ["localhost", "boxes.localhost"])
def test_a_front_end_calls_its_private_api_in_a_browser_and_another_box_cannot(new_host, domain):
    """To a browser, the URLs are many sites under the first domain, and one site under the second."""
    calling = """url => fetch(url, {
        method: "POST", body: "{}", headers: {"Content-Type": "application/json"}, credentials: "include"
    }).then(answer => answer.json()).then(seen => seen.port, () => "refused")"""
    host = new_host(BOX_DOMAIN=domain).start()
    serve(host, host.create("dev").name, 3000, 8000, 9229)
    serve(host, host.create("other").name, 3000)
    api, debugger = host.api.url("dev", 8000), host.api.url("dev", 9229)
    with chromium() as browser:
        page = browser.new_page()
        page.goto(host.cli(*command_in("ports", "box url dev --of 3000 --login")).stdout, wait_until="commit")
        page.wait_for_url(host.api.url("dev", 3000) + "/")
        assert '"port": 3000' in page.content()
        assert [page.evaluate(calling, url) for url in (api, debugger)] == [8000, "refused"]
        page.goto(host.api.login_link("other", 3000).url)
        assert page.evaluate(calling, api) == "refused"


def test_no_new_box_gets_a_name_that_reads_as_a_ports_url(host, shop):
    for command in (["create", "3000-shop"], ["create", "80-Absent"], ["fork", shop, "1-shop"]):
        assert "reads as the URL of a port" in host.cli(*command, status=2).stderr
    name = serve(host, host.create("65536-shop").name, 3000)
    assert host.api.request(name, "GET", "/").json()["port"] == 3000
    host.api.delete(name, purge=True)


def test_a_name_too_long_for_the_label_is_replaced_by_the_id(host):
    box = host.create("n" * 59)
    serve(host, box.name, 800, 8000)
    labels = [urlsplit(host.api.url(box.name, port)).hostname.partition(".")[0] for port in (800, 8000)]
    assert labels == [f"800-{box.name}", f"8000--{box.id}"]
    cookie = cookie_from(host, host.api.login_link(box.name, 8000).url)
    assert ask(host, host.api.url(box.name, 8000), Cookie=cookie).json()["port"] == 8000
    host.api.delete(box.name, purge=True)


def with_a_name_from_an_earlier_release(host, name):
    """Such a release let a box have any name. The host is left stopped."""
    serve(host, host.create("earlier").name, 9000)
    host.api.stop("earlier")
    host.stop()
    host.catalog("UPDATE boxes SET name = ? WHERE name = 'earlier'", name)
    return host


def test_a_stored_box_with_such_a_name_keeps_its_url_and_is_never_mixed_up_with_the_port(new_host):
    host = with_a_name_from_an_earlier_release(new_host().start(), "3000-web").start()
    web = host.create("web")
    serve(host, "web", 3000, 8000)
    old, of_port = host.api.url("3000-web"), host.api.url("web", 3000)
    assert ("//3000-web." in old, f"//3000--{web.id}." in of_port) == (True, True)
    assert host.api.get_or_create("3000-web", **SMALL).request("GET", "/").json()["port"] == 9000
    assert host.api.request("3000-web", "GET", "/", 9000).json()["port"] == 9000
    assert host.api.request("web", "GET", "/", 3000).json()["port"] == 3000

    host.api.port_url("web", 3000, public=True)
    assert (ask(host, old).status_code, ask(host, of_port).status_code) == (401, 200)
    token = host.api.create_token("for-web", boxes=["web"]).token
    assert ask(host, old, X_Box_Token=token).status_code == 403
    cookie = cookie_from(host, host.api.login_link("web", 8000).url)
    for page, status in ((old, 401), (of_port, 200)):
        assert ask(host, host.api.url("web", 8000), Cookie=cookie, Origin=page).status_code == status

    host.api.checkpoint("3000-web", wait=True)
    host.api.delete("3000-web")
    host.cli("recover", "3000-web")
    assert host.api.request("3000-web", "GET", "/").json()["port"] == 9000


def test_a_bad_port_is_refused(host, shop):
    for port in ("0", "65536", "web"):
        assert "--of" in host.cli("url", shop, "--of", port, status=2).stderr
    assert "only one" in host.cli("url", shop, "--of", 80, "--port", 81, status=2).stderr
    assert host.http.put(f"/v1/boxes/{shop}/urls/65536", json={"public": True}).status_code == 400
    assert host.http.post(f"/v1/boxes/{shop}/login-link?port=0").status_code == 400
    assert (host.api.info(shop).public_ports, host.api.info(shop).http_port) == ([], 3000)


def test_the_sdk_calls_a_url_that_need_not_resolve(host, shop):
    answer = host.api.request(shop, "POST", "/a b?x=1", 8000, content=b"data")
    seen = answer.json()
    assert (seen["port"], seen["path"]) == (8000, "/a%20b?x=1")
    assert seen["body"] == hashlib.sha256(b"data").hexdigest()
    assert host.token not in answer.text

    async def awaited():
        async with AsyncClient(host.api.endpoint) as client:
            await client.request(shop, "GET", "/", 8000)
            headers = {"Authorization": "Bearer the-apps-own"}
            return await client.box(shop).request("GET", "//v1/boxes", headers=headers, params={"q": "é"})

    seen = asyncio.run(awaited()).json()
    assert (seen["port"], seen["path"].lstrip("/")) == (3000, "v1/boxes?q=%C3%A9")
    assert seen["headers"]["authorization"] == "Bearer the-apps-own"
    assert "cookie" not in seen["headers"]

    assert host.api.request(shop, "GET", "/", 9).status_code == 502
    with pytest.raises(errors.NotFound):
        host.api.request("absent", "GET", "/")
    for method, path, port in (("GET", host.url, 80), ("GET", "/\n", 80), ("G T", "/", 80), ("GET", "/", -1)):
        with pytest.raises(errors.Invalid):
            host.api.request(shop, method, path, port)


def test_the_manuals_program_runs(host):
    serve(host, host.create("dev").name, 3000, 8000)
    (program,) = re.findall(r"(?s)```python\n(.*?)```", text_of("ports"))
    printed = subprocess.check_output([sys.executable, "-c", program], env=host.env, text=True)
    host.api.delete("dev", purge=True)
    assert re.match(r'http://8000-dev\.\S+\n200 {"path": "/items", "port": 8000', printed)
