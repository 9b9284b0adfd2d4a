"""Compute shares, against the clock. `make bench` runs the same cases on the simulator."""

import signal
import time
from functools import partial

from tests.support.shares import MS, US, Tenant, claim_the_card_for_good

POINTS = 3
LEAST_TOTAL = 0.95
WAKING_SECONDS = 0.2

SOMETIMES_LONG = {"depth": 1, "long_every": 10, "long_times": 50}
SOMETIMES_VERY_LONG = {"depth": 1, "long_every": 10, "long_times": 400}
SELDOM_LONG = {"depth": 200, "long_every": 100, "long_times": 150}
FOUR_UNLIKE = [
    Tenant(10, 20 * MS),
    Tenant(20, 50 * US),
    Tenant(30, processes=3),
    Tenant(40, 5 * MS),
]
SHAPES = {
    "50 us kernels": [Tenant(30, 50 * US)],
    "20 us kernels, every tenth 1 ms, one at a time": [Tenant(30, 20 * US, options=SOMETIMES_LONG)],
    "20 us kernels, every hundredth 3 ms": [Tenant(30, 20 * US, options=SELDOM_LONG)],
    "20 us kernels, every tenth 8 ms, one at a time": [
        Tenant(30, 20 * US, options=SOMETIMES_VERY_LONG)
    ],
    "100 us kernels, and 32 MiB copied after every 20": [
        Tenant(30, 100 * US, options={"depth": 20, "copy_kib": 32 << 10})
    ],
    "1 ms kernels": [Tenant(30)],
    "20 ms kernels": [Tenant(30, 20 * MS)],
    "a grid of 8,192 blocks": [Tenant(30, options={"grid": 8192})],
    "graph replay": [Tenant(30, 500 * US, options={"graph": 1, "depth": 5})],
    "4 processes": [Tenant(30, processes=4)],
    "3 threads with 2 streams each": [Tenant(30, options={"threads": 3, "streams": 2, "depth": 2})],
    "2 tenants, 50 us and 20 ms": [Tenant(30, 50 * US), Tenant(70, 20 * MS)],
    "4 tenants alike": [Tenant(25)] * 4,
    "4 tenants unlike": FOUR_UNLIKE,
    "beside 3 tenants without one": [Tenant(50), *[Tenant(0)] * 3],
    "beside 3 unlike tenants without one": [
        Tenant(50),
        *(tenant._replace(share=0) for tenant in FOUR_UNLIKE[:3]),
    ],
    "a small one, beside 1 tenant without one": [Tenant(10), Tenant(0)],
    "urgent and always busy, beside 3 without one": [Tenant(50, urgent=True), *[Tenant(0)] * 3],
}


def cases(card, seconds):
    for name, tenants in SHAPES.items():
        yield f"share: {name}", partial(shares_hold, card, tenants, seconds)
    yield from conduct_cases(card, seconds)


def conduct_cases(card, seconds):
    yield "4 tenants together", partial(little_is_lost, card, seconds)
    yield "burst, and an owner that wakes", partial(burst_gives_way, card, seconds / 2)
    yield "a light tenant", partial(light_one_does_not_wait, card, seconds / 4)
    for name, harm in HARMS.items():
        yield f"a {name} neighbour", partial(neighbour_stalls_nobody, card, harm, seconds / 2)
        yield (
            f"a {name} urgent neighbour",
            partial(neighbour_stalls_nobody, card, harm, seconds / 2, is_urgent=True),
        )


def verdict(holds, detail):
    return "pass" if holds else "FAIL", detail


def percents(card, tenants, seconds):
    return [work.percent(0, seconds) for work in card.run(tenants, seconds)]


def are_within_points(tenants, got):
    """Those without a share divide what is left."""
    shares = [tenant.share for tenant in tenants]
    due = [share or (100 - sum(shares)) / shares.count(0) for share in shares]
    return all(abs(each - share) <= POINTS for share, each in zip(due, got, strict=True))


def unlimited(tenants):
    return [tenant._replace(share=None) for tenant in tenants]


def shares_of(tenants):
    return " ".join(str(tenant.share or "none") for tenant in tenants)


def listed(figures):
    return " ".join(f"{figure:.1f}" for figure in figures)


def shares_hold(card, tenants, seconds):
    got = percents(card, tenants, seconds)
    wanted = shares_of(tenants)
    return verdict(are_within_points(tenants, got), f"{listed(got)}% for {wanted}")


def little_is_lost(card, seconds):
    limited = sum(percents(card, FOUR_UNLIKE, seconds))
    free = sum(percents(card, unlimited(FOUR_UNLIKE), seconds / 2))
    return verdict(
        limited >= LEAST_TOTAL * free, f"{limited / free:.1%} of the work with no limits"
    )


def burst_gives_way(card, seconds):
    wakes = seconds / 2
    guest, owner = card.run([Tenant(30, burst=True), Tenant(70, begins=wakes)], seconds)
    alone = guest.percent(0, wakes)
    back = owner.percent(wakes + WAKING_SECONDS, min(seconds, wakes + 1))
    detail = f"{alone:.1f}% alone for 30; the owner of 70 has {back:.1f}% from 200 ms on"
    return verdict(alone >= 100 * LEAST_TOTAL and back >= 70 - POINTS, detail)


def light_one_does_not_wait(card, seconds):
    """The card's own time slices make it wait in any case. A turn would take 40 ms."""
    tenants = [Tenant(50), Tenant(50, 500 * US, options={"depth": 1, "pause_us": 4000})]
    tails = [card.run(each, seconds)[1].latency_ms(95) for each in (tenants, unlimited(tenants))]
    detail = f"p95 {tails[0]:.1f} ms, and {tails[1]:.1f} with no limits"
    return verdict(tails[0] <= 2 * tails[1] + 1, detail)


HARMS = {
    "stopped": lambda card, process: process.send_signal(signal.SIGSTOP),
    "killed": lambda card, process: process.kill(),
    "lying": lambda card, process: (
        process.kill(),
        process.wait(),
        claim_the_card_for_good(card.slice_folders[0]),
    ),
}


def neighbour_stalls_nobody(card, harm, seconds, is_urgent=False):
    def meanwhile(groups):
        time.sleep(seconds / 4)
        harm(card, groups[0][0])
        time.sleep(seconds * 3 / 4)
        groups[0][0].kill()

    tenants = [Tenant(50, urgent=is_urgent), Tenant(50)]
    got = card.run(tenants, seconds, meanwhile)[1].percent(seconds / 2, seconds)
    return verdict(abs(got - 50) <= POINTS, f"{got:.1f}% for 50")
