"""Who gets a card's time, and who goes first. The clock is played."""

import pytest

from aliquot.enforce.limiter.live_page import write_part
from aliquot.local.status_folders import Wish
from aliquot.model.time_division import Member, divide
from tests.support.played_card import PlayedCard, compile_rules
from tests.support.shares import claim_the_card_for_good

NO_SHARE = Wish()
SERVICE = {"request_ms": 10, "pause_ms": 20}


@pytest.fixture(scope="session")
def rules(tmp_path_factory):
    return compile_rules(tmp_path_factory.mktemp("rules") / "rules.so")


@pytest.fixture
def card(tmp_path, rules):
    return PlayedCard(tmp_path, rules)


def about(*percents):
    return pytest.approx(list(percents), abs=3)


def settled(card):
    card.play(1)
    return card.play(3)


def test_slices_without_a_share_take_turns_only_while_a_share_is_on_their_card(card):
    others = [card.add(NO_SHARE) for _ in range(3)]
    assert card.play(1) == about(33, 33, 33) and not any(each.waits for each in others)
    owner = card.add(Wish(50))
    assert card.play(3) == about(17, 17, 17, 50)
    card.remove(owner)
    assert card.play(1) == about(33, 33, 33, 0) and not any(each.waits for each in others)


@pytest.mark.parametrize(
    ("wishes", "percents"),
    [
        ([Wish(10), NO_SHARE], [10, 90]),
        ([Wish(100), NO_SHARE], [99, 1]),
        ([Wish(60), Wish(40), NO_SHARE], [60, 40, 1]),
        ([Wish(30, is_urgent=True), NO_SHARE, NO_SHARE], [30, 35, 35]),
        ([Wish(is_urgent=True), NO_SHARE, NO_SHARE], [50, 25, 25]),
        ([Wish(is_urgent=True), Wish(70)], [30, 70]),
    ],
)
def test_tenants_that_always_have_work_get_their_parts_and_none_starves(card, wishes, percents):
    for wish in wishes:
        card.add(wish)
    got = settled(card)
    assert got == about(*percents) and min(got) > 0.5


def test_what_idle_neighbours_leave_goes_to_a_slice_without_a_share(card):
    card.add(Wish(50)), card.add(NO_SHARE)
    for wish in [Wish(20), *[NO_SHARE] * 20]:
        card.add(wish, is_busy=False)
    assert settled(card)[:2] == about(50, 50)


def test_a_running_tenant_follows_its_share_from_none_to_some_and_back(card):
    tenant = card.add(Wish(50))
    for percent, expected in ((0, 100), (20, 20), (70, 70), (1, 1), (100, 100), (40, 40), (0, 100)):
        member = Member("own", percent)
        write_part(tenant.folder, 0, member, divide([member]))
        card.play(0.5)
        assert card.play(2) == about(expected)


@pytest.mark.parametrize("share", [50, 0])
@pytest.mark.parametrize("others", [[NO_SHARE], [NO_SHARE] * 3, [Wish(50, may_burst=True)]])
def test_an_urgent_request_waits_for_one_kernel_and_the_rest_is_used(card, share, others):
    service = card.add(Wish(share, is_urgent=True), **SERVICE)
    for wish in others:
        card.add(wish)
    used, *batch = settled(card)
    assert max(service.latencies_ms) <= 11 and sum(batch) > 0.9 * (100 - used)


def test_the_same_request_waits_for_turns_if_it_is_not_urgent(card):
    service = card.add(Wish(50), request_ms=10, pause_ms=12)
    card.add(NO_SHARE)
    settled(card)
    assert max(service.latencies_ms) > 15


@pytest.mark.parametrize("is_urgent", [True, False])
def test_a_lying_status_holds_a_neighbour_for_little_more_than_its_authors_share(card, is_urgent):
    liar = card.add(Wish(10, is_urgent=is_urgent), is_busy=False)
    for is_busy in (True, False, False):
        card.add(NO_SHARE, is_busy=is_busy)
    claim_the_card_for_good(liar.folder)
    assert settled(card)[1] > 82


def test_a_status_cannot_make_its_author_urgent(card):
    liar = card.add(Wish(50), is_busy=False)
    card.add(Wish(10, is_urgent=True), is_busy=False)
    light = card.add(Wish(40), request_ms=1, pause_ms=20)
    card.play(1)
    claim_the_card_for_good(liar.folder)
    card.play(1)
    assert light.kernels and not light.waits


def test_an_urgent_tenant_that_stops_in_mid_request_holds_nobody(card):
    service = card.add(Wish(50, is_urgent=True), request_ms=100, pause_ms=500)
    card.add(NO_SHARE)
    assert card.play(0.05)[1] < 3
    service.is_stopped = True
    assert card.play(1)[1] > 98
