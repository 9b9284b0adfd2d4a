"""`demo --web` in headless Chromium. `tests/unit/test_web.py` has the rules."""

import csv
import re
import signal

import pytest
from playwright.sync_api import expect

from tests.support.browser import PHONE, chromium, serving, shown, visiting
from tests.support.commands import ALIQUOT, aliquot, assert_one_message, eventually

pytestmark = pytest.mark.slow
PATHS = {
    "fleet": "",
    **{view: view for view in ("waiting", "waste", "usage", "namespaces")},
    "namespace": "namespaces/interns",
    "pod": "namespaces/interns/pods/experiment",
}


@pytest.fixture(scope="module")
def browser():
    with chromium() as it:
        yield it


@pytest.fixture(scope="module")
def demo(browser):
    with serving(ALIQUOT, "demo", "--web") as started:
        yield started


@pytest.fixture
def link(demo):
    return demo[0]


@pytest.fixture
def root(link):
    return link.partition("?")[0]


def figure(text):
    return float(text.replace(",", ""))


def test_the_fleet_leads_to_a_pod_and_loads_nothing_from_outside(browser, link, root):
    with visiting(browser, link) as page:
        asked = []
        page.on("request", lambda request: asked.append(request.url))
        fleet = shown(page, "fleet")
        assert page.url == root
        expect(page.get_by_text("Simulated GPUs")).to_be_visible()
        expect(fleet.locator(".card")).to_have_count(24)
        idle = fleet.get_by_role("link", name="research/old-notebook")
        part = idle.bounding_box()["width"] / idle.locator("..").bounding_box()["width"]
        assert part == pytest.approx(24 * 1024 / 81152, abs=0.01)
        for badge, text in (("1 withheld", "Xid 79"), ("1 cordoned", "It takes no new pods")):
            fleet.get_by_role("link", name=badge).click()
            expect(fleet.locator(".card")).to_have_text([re.compile(text)])
        page.goto(root + "?by=team")
        fleet.get_by_role("link", name="interns/experiment").click()
        pod = shown(page, "pod")
        expect(pod.get_by_role("img", name=re.compile("Memory: .* 8 GiB booked"))).to_be_visible()
        pod.get_by_role("link", name="Week").click()
        page.wait_for_url("**/experiment?window=week")
        expect(pod.locator("#incidents")).to_contain_text("was refused an allocation")
        expect(page.get_by_role("link", name="Fleet")).to_have_attribute("href", "./")
        for namespace, kind in {
            "interns": "Killed",
            "class": "Resized",
            "vision": "Preempted",
        }.items():
            page.goto(f"{root}namespaces/{namespace}?window=week")
            expect(shown(page, "namespace")).to_contain_text(
                re.compile(f"Quota.*{kind}", re.DOTALL)
            )
        assert asked and all(url.startswith(root) for url in asked)


def test_waiting_waste_and_last_months_csv(browser, link):
    with visiting(browser, link, permissions=["clipboard-read", "clipboard-write"]) as page:
        shown(page, "fleet")
        page.get_by_role("link", name="Waiting", exact=True).click()
        row = shown(page, "waiting").get_by_role("row").filter(has_text="big-model")
        expect(row).to_contain_text(re.compile(r"interns\s+\d+\s+\d+ min ago.*MiB", re.DOTALL))

        page.get_by_role("link", name="Waste").click()
        shown(page, "waste").get_by_role("button", name="Copy").first.click()
        copied = eventually(lambda: page.evaluate("navigator.clipboard.readText()"))
        assert re.fullmatch(
            r"aliquot resize annotator-\w+ -c main --memory \d+Mi -n vision", copied
        )

        page.get_by_role("link", name="Usage").click()
        (month,) = page.get_by_label("Month").select_option(index=1)
        page.get_by_label("By").select_option("label:hub.jupyter.org/username")
        page.get_by_role("button", name="Show").click()
        student = shown(page, "usage").get_by_role("row").filter(has_text="student03")
        hours = figure(student.locator("[data-label='Memory booked']").inner_text())
        with page.expect_download() as saving:
            page.get_by_role("button", name="Download CSV").click()
        assert saving.value.suggested_filename == f"aliquot-usage-{month}.csv"
        rows = csv.DictReader(saving.value.path().read_text().splitlines())
        (saved,) = (row for row in rows if row["label:hub.jupyter.org/username"] == "student03")
        assert (saved["month"], saved["gapHours"], saved["simulated"]) == (month, "0.0", "true")
        assert hours > 1 and float(saved["bookedMemoryGpuHours"]) == pytest.approx(hours, abs=0.01)


def test_it_works_by_keyboard_and_an_update_keeps_the_focus_and_typed_text(browser, link):
    def tab_to(target):
        for _ in range(30):
            page.keyboard.press("Tab")
            if target.evaluate("it => it === document.activeElement"):
                return
        pytest.fail(f"no key reaches {target}")

    with visiting(browser, "about:blank") as page:
        page.clock.install()
        page.goto(link)
        fleet, field = shown(page, "fleet"), page.get_by_label("Find")
        tab_to(field)
        page.keyboard.type("old-")
        before = fleet.inner_text()
        eventually(lambda: page.clock.run_for(5000) or fleet.inner_text() != before)
        page.keyboard.type("notebook\n")
        expect(fleet.locator(".card")).to_have_count(1)
        tab_to(fleet.get_by_role("link", name="old-notebook"))
        assert page.evaluate("getComputedStyle(document.activeElement).outlineStyle") == "solid"
        page.keyboard.press("Enter")
        expect(shown(page, "pod")).to_contain_text("kubectl delete pod old-notebook -n research")


def test_each_view_has_a_link_and_fits_a_phone_in_the_dark(browser, link, root):
    with visiting(browser, link, viewport=PHONE, color_scheme="dark") as page:
        shown(page, "fleet")
        for view, path in PATHS.items():
            page.goto(root + path)
            shown(page, view)
            assert page.evaluate("document.documentElement.scrollWidth") == PHONE["width"], view
        expect(page.locator("body")).to_have_css("background-color", "rgb(17, 21, 28)")
        page.emulate_media(color_scheme="light")
        expect(page.locator("body")).to_have_css("background-color", "rgb(245, 246, 248)")


def test_another_browser_is_told_to_open_the_link(browser, root):
    with visiting(browser, root + "namespaces/interns") as page:
        expect(shown(page, "status-401")).to_contain_text("Open the link")


@pytest.mark.parametrize(
    ("arguments", "fix"),
    [("demo --port 80", "add --web"), ("demo --web examples", "leave out"), ("web", "KUBECONFIG")],
)
def test_bad_arguments_are_refused(arguments, fix):
    assert_one_message(aliquot(*arguments.split()), fix)


def test_once_the_server_has_gone_the_page_says_that_its_figures_are_old(browser, demo):
    """It comes last, and ends the demo."""
    link, server = demo
    with visiting(browser, "about:blank") as page:
        page.clock.install()
        page.goto(link)
        fleet = shown(page, "fleet")
        server.send_signal(signal.SIGINT)
        assert server.wait(60) == 128 + signal.SIGINT
        page.clock.run_for(5000)
        expect(page.get_by_role("status")).to_contain_text(re.compile("are from .* still runs"))
        expect(fleet.locator(".card")).to_have_count(24)
