"""Headless Chromium, for the tests of the playground, the report and the audit's page."""

import shutil
from contextlib import contextmanager

import pytest

OFFLINE = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]
A4_WIDTH = 672  # CSS pixels between margins of 16 mm


@contextmanager
def chromium_page():
    chromium = shutil.which("chromium")
    if not chromium:
        pytest.skip("chromium is not on the PATH")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=OFFLINE)
        yield browser.new_page(viewport={"width": 1280, "height": 720})


def hidden_parts(page):
    """The text of each element that reaches past the window's right edge, or scrolls sideways."""
    return page.evaluate(
        """() => [...document.body.querySelectorAll("*")]
          .filter((part) => {
            const outside = part.getBoundingClientRect().right > innerWidth + 1;
            return outside || (part.clientWidth > 0 && part.scrollWidth > part.clientWidth + 1);
          })
          .map((part) => `${part.tagName} ${part.id}: ${part.textContent.slice(0, 40)}`)"""
    )
