"""Runs the limiter's own rules for turns on a played clock, so that every run is the same."""

import ctypes
import heapq
import mmap
import shutil
import tempfile
from ctypes import byref, c_bool, c_char, c_char_p, c_int64, c_uint
from pathlib import Path

from aliquot.enforce.limiter.slice_folder import GRANT_FILE, LIVE_FILE
from aliquot.local.preload import prepare_slice
from aliquot.local.shared_folders import PARENT_VARIABLE
from aliquot.local.status_folders import CardMember
from aliquot.model.grant import MAY_BURST, GrantedGpu
from native import build
from tests.support.builders import uuid
from tests.support.shares import MS, SECOND, US

SHORTEST_STEP_NS = 100 * US


class Permission(ctypes.Structure):
    _fields_ = [("wait_ns", c_int64), ("is_in_turn", c_bool), ("company", c_uint)]


def compile_rules(output):
    names = ("limiter/compute/turns.c", "limiter/compute/share_status.c", "common/slots.c")
    sources = [str(build.NATIVE / name) for name in names]
    build.compile_c(build.portable_compiler(), output, ["-shared", "-fPIC", *sources])
    return output


class PlayedCard:
    """It runs kernels of 1 ms in the order of their launches."""

    def __init__(self, folder, rules):
        self.folder, self.rules, self.tenants = folder, rules, []
        self.now = self.free_at = 1000 * SECOND
        self._due = []

    def add(self, wish, request_ms=0, pause_ms=0, is_busy=True):
        """Without a pause between its requests, it always has work."""
        tenant = PlayedTenant(self, wish)
        self.tenants.append(tenant)
        if is_busy:
            work = tenant.work(request_ms or 1, pause_ms)
            heapq.heappush(self._due, (self.now, len(self.tenants), tenant, work))
        self._meet()
        return tenant

    def remove(self, tenant):
        tenant.is_stopped = True
        tenant.member.leave()
        self._meet()

    def play(self, seconds):
        """The percent of that time that each tenant gets."""
        end = self.now + int(seconds * SECOND)
        for tenant in self.tenants:
            tenant.kernels, tenant.waits, tenant.latencies_ms = 0, 0, []
        while self._due[0][0] < end:
            self.now, order, tenant, work = heapq.heappop(self._due)
            if not tenant.is_stopped:
                heapq.heappush(self._due, (next(work), order, tenant, work))
        return [tenant.kernels / seconds / 10 for tenant in self.tenants]

    def _meet(self):
        """The first look posts a status, and the second sees all of those."""
        for tenant in self.tenants * 2:
            tenant.member.look()


class PlayedTenant:
    def __init__(self, card, wish):
        self._card, self.is_stopped = card, False
        self.folder = Path(tempfile.mkdtemp(dir=card.folder))
        granted = GrantedGpu(uuid(0), 1024, wish.percent, flags=MAY_BURST * wish.may_burst)
        prepare_slice(str(self.folder), (granted,), {})
        self.member = CardMember(str(self.folder), uuid(0), wish, {PARENT_VARIABLE: card.folder})
        # A copy of its own has variables of its own.
        self._rules = rules = ctypes.CDLL(shutil.copy(card.rules, self.folder))
        rules.turns_open.restype, rules.turns_follow_page.restype = c_char_p, c_bool
        rules.turns_ask.restype = Permission
        for function in (rules.turns_give_way, rules.turns_slack, rules.turns_grace):
            function.restype = c_int64
        with open(self.folder / LIVE_FILE, "r+b") as file:
            self._page = c_char.from_buffer(mmap.mmap(file.fileno(), 0))
        self._path, self._lease = bytes(self.folder), c_int64()
        grant = (self.folder / GRANT_FILE).read_bytes()
        assert rules.turns_open(self._path, grant, byref(self._page)) is None

    def work(self, request_ms, pause_ms):
        """Yields the times at which it goes on."""
        while True:
            began = self._card.now
            for _ in range(request_ms):
                yield from self._run_a_kernel()
            self.latencies_ms.append((self._card.now - began) / MS)
            if pause_ms:
                yield self._card.now + pause_ms * MS + len(self.latencies_ms) % 7 * 130 * US

    def _run_a_kernel(self):
        card, rules = self._card, self._rules
        while wait_ns := self._ask():
            self.waits += 1
            yield card.now + max(wait_ns, SHORTEST_STEP_NS)
        is_paced = rules.turns_follow_page(0, c_int64(card.now))
        if is_paced:
            finish = card.now + MS
            self._keep(
                finish + rules.turns_slack(0, self._lease, c_int64(finish), c_int64(card.now))
            )
        card.free_at = max(card.now, card.free_at) + MS
        yield card.free_at
        self.kernels += 1
        if is_paced:
            rules.turns_charge(0, c_int64(card.now - MS), c_int64(MS), 0, c_int64(card.now))
            self._keep(card.now)

    def _ask(self):
        rules, now, nothing = self._rules, c_int64(self._card.now), c_int64(0)
        if not rules.turns_follow_page(0, now):
            return 0
        return rules.turns_give_way(0, nothing, now) or rules.turns_ask(0, nothing, now).wait_ns

    def _keep(self, until):
        until = c_int64(self._rules.turns_grace(0, c_int64(until)))
        self._rules.turns_keep(0, byref(self._lease), until, c_int64(self._card.now))
