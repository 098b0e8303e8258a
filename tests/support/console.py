"""Uses the console as a person does."""

from playwright.sync_api import expect

PATIENCE_MS = 120_000
MARKUP = '<img src=x onerror="document.title=1"><b>bold'

expect.set_options(timeout=PATIENCE_MS)


def log_in(page, host, to="", url=None):
    url = url or host.url
    page.goto(f"{url}/#code={host.api.console_code().code}")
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
