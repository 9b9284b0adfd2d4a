"""An urgent service beside batch work. `make bench` runs the same cases on the simulator."""

from functools import partial
from typing import NamedTuple

from tests.hardware.share_cases import unlimited, verdict
from tests.support.shares import MS, US, Tenant

MOST_SLOWDOWN = 1.15
LEAST_OF_THE_REST = 0.85
GRID = {"grid": 8192}


def service(share=50, kernel_ns=MS, request_ns=10 * MS):
    """It has work for a third of the time, at uneven intervals."""
    pattern = {"depth": request_ns // kernel_ns, "pause_us": 2 * request_ns // US, "uneven": 1}
    return Tenant(share, kernel_ns, urgent=True, options=GRID | pattern)


def batch(kernel_ns):
    return Tenant(0, kernel_ns, options=GRID)


WITH_TARGETS = {
    "100 us kernels": [service(kernel_ns=100 * US), batch(100 * US)],
    "1 ms kernels": [service(), batch(MS)],
    "1 ms kernels, 3 batch tenants": [service(), *[batch(MS)] * 3],
    "1 ms kernels, and it has no share": [service(share=0), batch(MS)],
}
# A kernel cannot be recalled, so a request waits for up to one of the batch's.
WITHOUT_TARGETS = {
    "1 ms kernels, requests of 2 ms": [service(request_ns=2 * MS), batch(MS)],
    "5 ms batch kernels": [service(), batch(5 * MS)],
    "20 ms batch kernels": [service(), batch(20 * MS)],
}


class Outcome(NamedTuple):
    slowdown: float  # of the service's p99
    of_the_rest: float  # the part of the time that it leaves, which batch work gets

    @property
    def is_on_target(self):
        return self.slowdown <= MOST_SLOWDOWN and self.of_the_rest >= LEAST_OF_THE_REST

    def __str__(self):
        return f"{self.slowdown:.2f} x, {self.of_the_rest:.0%}"


def p99_alone_ms(card, tenants, seconds):
    return card.run(unlimited(tenants[:1]), seconds)[0].latency_ms(99)


def outcome(card, tenants, seconds, alone_ms):
    urgent, *others = card.run(tenants, seconds)
    got = sum(work.percent(0, seconds) for work in others)
    return Outcome(urgent.latency_ms(99) / alone_ms, got / (100 - urgent.percent(0, seconds)))


def goes_first(card, tenants, seconds):
    got = outcome(card, tenants, seconds, p99_alone_ms(card, tenants, seconds))
    detail = f"p99 {got.slowdown:.2f} times that alone; the others get {got.of_the_rest:.0%}"
    return verdict(got.is_on_target, f"{detail} of the rest")


def cases(card, seconds):
    for name, tenants in WITH_TARGETS.items():
        yield f"an urgent tenant: {name}", partial(goes_first, card, tenants, seconds)
