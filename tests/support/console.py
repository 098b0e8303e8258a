"""Uses the console as a person does."""

import contextlib
import os
from pathlib import Path

from playwright.sync_api import expect

from tests.fake.host import FakeHost
from tests.support.certificates import self_signed
from tests.support.ports import free_ports
from tests.support.reverse_proxy import ReverseProxy
from tests.support.waiting import until

PATIENCE_MS = int(os.environ.get("CONSOLE_PATIENCE_MS", 120_000))
MARKUP = '<img src=x onerror="document.title=1"><b>bold'
SCREENS = {"wide": {"width": 1280, "height": 800}, "narrow": {"width": 390, "height": 844}}
# Names whatever has to be scrolled sideways to be seen. Only the page and its dialogs count.
OVERFLOWING = """() => [document.documentElement, ...document.querySelectorAll("dialog[open]")]
    .filter((each) => each.scrollWidth > each.clientWidth).map((each) => each.tagName)"""
NEXT_FRAME = "() => new Promise((resolve) => requestAnimationFrame(() => requestAnimationFrame(resolve)))"

expect.set_options(timeout=PATIENCE_MS)


class ConsoleHost(FakeHost):
    """A browser reaches it at `console_url`, also after a restart. `way` is `plain`, `tls` or `proxy`."""

    def __init__(self, folder, way, **variables):
        own, outer = free_ports(2)
        super().__init__(folder, **{"BOX_LISTEN": f"127.0.0.1:{own}", **variables})
        self.way, self._proxy = way, None
        self.console_url = f"http://127.0.0.1:{own}"
        if way == "tls":
            self.env["BOX_TLS_CERT"] = str(self_signed(folder / "both.pem"))
            self.console_url = f"https://127.0.0.1:{own}"
        elif way == "proxy":
            self.env["BOX_DOMAIN"] = f"https://localhost:{outer}"
            certificate = self_signed(folder / "both.pem")
            self._proxy = ReverseProxy(folder / "nginx", outer, self.console_url, certificate)
            self.console_url = f"https://127.0.0.1:{outer}"

    def close(self):
        if self._proxy:
            self._proxy.close()
        super().close()


def log_in(page, host, to="", url=None, token=None):
    """As the administrator, unless `token` is the text of another."""
    url = url or getattr(host, "console_url", host.url)
    made = host.http.post("/v1/console/code", headers={"Authorization": f"Bearer {token or host.token}"})
    page.goto("about:blank")  # So that the heading cannot be that of an earlier login.
    page.goto(f"{url}/#code={made.raise_for_status().json()['code']}")
    expect(page.get_by_role("heading", name="Boxes")).to_be_visible()
    page.goto(f"{url}/#/{to}")


def button(within, name):
    return within.get_by_role("button", name=name, exact=True)


def submit(page, verb, **fields):
    dialog = page.get_by_role("dialog")
    for label, value in fields.items():
        dialog.get_by_label(label).fill(str(value))
    button(dialog, verb).click()
    expect(dialog).to_be_hidden()


def row(page, key):
    return page.locator(f'tr[data-key="{key}"]')


def screenshots(page, name):
    """Checks that the page fits each screen. If CONSOLE_SCREENSHOTS names a folder, saves pictures there."""
    folder, before = os.environ.get("CONSOLE_SCREENSHOTS"), page.viewport_size
    for screen, size in SCREENS.items():
        page.set_viewport_size(size)
        page.evaluate(NEXT_FRAME)
        for scheme in ("dark", "light") if folder else ():
            page.emulate_media(color_scheme=scheme)
            page.evaluate(NEXT_FRAME)
            is_whole = not page.get_by_role("dialog").count()
            page.screenshot(path=Path(folder, f"{name}-{screen}-{scheme}.png"), full_page=is_whole)
        assert page.evaluate(OVERFLOWING) == [], f"{name} is too wide for a {screen} screen"
    page.set_viewport_size(before)


@contextlib.contextmanager
def held(page, pattern, method="POST"):
    """Keeps the page's matching requests from the service until the block ends. Gives a list of them."""
    routes, is_holding = [], True

    def hold(route):
        if is_holding and route.request.method == method:
            routes.append(route)
        else:
            route.fallback()

    page.route(pattern, hold)
    yield routes
    is_holding = False
    for route in routes:
        route.fallback()


def until_in(page, condition, what):
    """As `until`, for what the page's own events bring about: they arrive only during a call to it."""
    return until(lambda: page.wait_for_timeout(0) or condition(), what, PATIENCE_MS / 1000)
