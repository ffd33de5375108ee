"""Headless Chromium, and the console as a person uses it."""

from contextlib import contextmanager

from playwright.sync_api import expect, sync_playwright

from tests.harness.programs import program
from tests.harness.waiting import free_port

FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]
DESKTOP = {"viewport": {"width": 1440, "height": 900}}
PHONE = {"viewport": {"width": 320, "height": 568}, "has_touch": True, "is_mobile": True}


@contextmanager
def chromium():
    path = program("chromium")
    expect.set_options(timeout=20_000)
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=path, args=FLAGS) as browser,
    ):
        yield browser


def a_console():
    """A port, and the change to a bench's files that puts its console there."""
    port = free_port()
    return port, ("[listen]", f'[listen]\nconsole = "127.0.0.1:{port}"')


def stop_button(page):
    return page.get_by_role("button", name="STOP all devices")


def shows(page, state):
    expect(page.locator("#state")).to_have_text(state)


def sign_in(page, token):
    page.locator("#token").fill(token)
    page.locator("#token").press("Enter")
    expect(page.locator("#notice")).to_contain_text("Signed in")
