from functools import partial

import pytest

from tests.support.browser import chromium
from tests.support.console import PATIENCE_MS, SCREENS, ConsoleHost
from tests.support.host import hosts_in

BY_TURNS = pytest.mark.heavy(seconds=6)


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def page(browser):
    """Fails the test if a script throws, or if the console does what its own policy forbids."""
    context = browser.new_context(viewport=SCREENS["wide"], ignore_https_errors=True)
    context.set_default_timeout(PATIENCE_MS)
    page, faults = context.new_page(), []
    page.on("pageerror", faults.append)
    page.on("console", lambda said: "Content Security Policy" in said.text and faults.append(said.text))
    yield page
    context.close()
    assert not faults


@pytest.fixture(
    scope="module",
    params=["plain", pytest.param("tls", marks=BY_TURNS), pytest.param("proxy", marks=BY_TURNS)],
)
def way(request):
    """How the browser reaches the service: directly, by the service's own TLS, or through nginx's."""
    return request.param


@pytest.fixture(scope="module")
def console(tmp_path_factory, way):
    """A running service on fake VMs, which a module shares. Its bucket is on the same disk."""
    with hosts_in(tmp_path_factory.mktemp("console"), partial(ConsoleHost, way=way)) as make:
        yield make().start()


@pytest.fixture
def new_console(tmp_path, way):
    """Makes services like `console` that are the test's own, and are not started yet."""
    with hosts_in(tmp_path / "consoles", partial(ConsoleHost, way=way)) as make:
        yield make
