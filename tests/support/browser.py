"""Debian's headless Chromium, and the commands that serve the web page."""

import contextlib
import os
import subprocess
import tempfile
from pathlib import Path

from playwright.sync_api import expect, sync_playwright

from tests.support import downloads

PATIENCE_MS = 60_000
DESKTOP, PHONE = {"width": 1280, "height": 800}, {"width": 360, "height": 740}
_FONTS = """<fontconfig><dir>{fonts}</dir><cachedir>{cache}</cachedir>
<include ignore_missing="yes">/etc/fonts/fonts.conf</include></fontconfig>"""

expect.set_options(timeout=PATIENCE_MS)


@contextlib.contextmanager
def chromium():
    """It looks up no name, so it reaches only the addresses that a test gives it."""
    root = downloads.chromium()
    folders = ("lib/x86_64-linux-gnu", "usr/lib/x86_64-linux-gnu")
    libraries = [root / each for each in (*folders, f"{folders[1]}/pulseaudio")]
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        fonts = Path(folder, "fonts.conf")
        fonts.write_text(_FONTS.format(fonts=root / "usr/share/fonts", cache=folder))
        settings = {"LD_LIBRARY_PATH": os.pathsep.join(map(str, libraries))}
        with playwright.chromium.launch(
            executable_path=root / "usr/lib/chromium/chromium-headless-shell",
            args=["--disable-gpu", "--host-resolver-rules=MAP *.* ~NOTFOUND, EXCLUDE 127.0.0.1"],
            env=os.environ | settings | {"FONTCONFIG_FILE": str(fonts)},
        ) as browser:
            yield browser


@contextlib.contextmanager
def visiting(browser, link, **settings):
    """A new profile's tab. A script's error, or anything that its policy blocks, fails the test."""
    errors = []
    with browser.new_context(**{"viewport": DESKTOP} | settings) as context:
        context.set_default_timeout(PATIENCE_MS)
        page = context.new_page()
        page.on("pageerror", errors.append)
        page.on("console", lambda said: "Security Policy" in said.text and errors.append(said.text))
        page.goto(link)
        yield page
    assert errors == []


def shown(page, view):
    """The content, once it is that view's, or `status-403` for instance."""
    content = page.locator(f"main#{view}")
    expect(content).to_be_visible()
    return content


@contextlib.contextmanager
def serving(*command, **options):
    """Yields the link that the command prints, and its process."""
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, **options) as server:
        try:
            link = server.stdout.readline().strip()
            assert link.startswith("http://127.0.0.1:"), "it printed no link"
            yield link, server
        finally:
            server.terminate()
