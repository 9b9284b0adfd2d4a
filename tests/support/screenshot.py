"""Takes the README's picture of the web page: `python -m tests.support.screenshot`."""

from tests.support.browser import chromium, serving, shown, visiting
from tests.support.commands import ALIQUOT, ROOT

if __name__ == "__main__":
    with (
        serving(ALIQUOT, "demo", "--web") as (link, _),
        chromium() as browser,
        visiting(browser, link, viewport={"width": 1280, "height": 830}) as page,
    ):
        shown(page, "fleet")
        page.screenshot(path=ROOT / "docs/web.png")
