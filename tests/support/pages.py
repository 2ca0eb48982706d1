"""Chromium for the tests of pages. The fixtures `browser` and `visit` are in conftest.py."""

import shutil
from contextlib import contextmanager

from playwright.sync_api import expect, sync_playwright

from support import need

FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


@contextmanager
def chromium():
    need(shutil.which("chromium"), "needs chromium on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=FLAGS)


def open_attempt(page, task, column):
    page.locator("#grid tbody tr", has_text=task).locator("td a.mark").nth(column).click()
    expect(page.locator("#attempt-title")).to_contain_text(task)


def tab(page, name):
    page.get_by_role("tab", name=name).click()
    return page.locator("#panel")
