"""Ends the GPU processes of a tenant that has outgrown its slice. It trusts only NVML and /proc."""

from collections.abc import Callable, Hashable, Mapping
from contextlib import ExitStack
from typing import Literal, NamedTuple, Protocol

from aliquot.enforce.guard.process_cache import ProcessCache
from aliquot.enforce.guard.processes import Process, Processes
from aliquot.enforce.guard.verdicts import Tenant, Verdict, Who, judge
from aliquot.gpu.observer import Reading

WARNING_PERCENT = 90
REARMING_PERCENT = 80
# Figures older than this say nothing about who is over now.
STALE_SECONDS = 1.0
# A killed process holds its memory until the driver has cleaned up.
DYING_SECONDS = 30.0
# More than this, with no process to show for it, means that NVML hides them.
UNEXPLAINED_MIB = 256
HIDDEN_SECONDS = 1.0
# The limiter undoes a load that turns out not to fit, once it has been measured.
UNDOING_SECONDS = 1.0

Groups = Mapping[Hashable, Mapping[int, int]]  # MiB by PID, by owner
# Given a card and a PID, it ends that client's work, and says whether it could.
EndMpsClient = Callable[[str, int], bool]
# Given a PID, it says whether that process has been restored, and then parks and ends it itself.
EndRestored = Callable[[int], bool]
Kind = Literal["ended", "would-end", "near-limit", "unbooked", "spared", "bypassed"]


def spare_mps_client(uuid: str, pid: int) -> bool:
    """For whoever has no daemon to ask."""
    return False


def none_is_restored(pid: int) -> bool:
    return False


class Bookings(Protocol):
    """Who has booked what. It never changes: a new one takes its place."""

    def tenants(self, uuid: str, groups: Groups) -> list[Tenant]:
        """One for each group, and one for each booking that no process uses."""


class Rules(NamedTuple):
    ends_processes: bool
    tolerance_mib: int


class Finding(NamedTuple):
    kind: Kind
    uuid: str
    tenant: Tenant
    pids: tuple[int, ...] = ()


class CardState(NamedTuple):
    reading: Reading
    tenants: list[Tenant]
    blind: str = ""

    @property
    def unattributed_mib(self) -> int:
        return max(0, self.reading.used_mib - sum(tenant.used_mib for tenant in self.tenants))


class Guard:
    def __init__(
        self,
        read: Callable[[str, bool], Reading],
        processes: Processes,
        report: Callable[[Finding], None],
        clock: Callable[[], float],
        end_mps_client: EndMpsClient = spare_mps_client,
        end_restored: EndRestored = none_is_restored,
    ) -> None:
        """`read` takes a UUID, and whether a recent reading will do."""
        self._read = read
        self._processes = processes
        self._report = report
        self._clock = clock
        self._end_mps_client = end_mps_client
        self._end_restored = end_restored
        self._cards: dict[str, _Card] = {}
        self._dying: dict[int, float] = {}

    def look_at(self, uuid: str, bookings: Bookings, rules: Rules) -> CardState:
        card = self._cards.get(uuid) or self._cards.setdefault(uuid, _Card(self._processes))
        reading = self._read(uuid, True)
        is_settled = card.settled_on == (reading, bookings, rules)
        if card.state and is_settled and self._clock() < card.cache.due:
            return card.state
        self._forget_the_departed(card, reading)
        card.cache.look_into(reading, self._clock())
        tenants = _tenants(uuid, reading, card.cache.known, bookings)
        card.state = CardState(reading, tenants, self._why_blind(card, reading))
        verdicts = [] if card.state.blind else self._judge(card, reading, tenants, rules)
        # What cannot be seen has not passed, and must not be said again when sight returns.
        sees_all = not (card.state.blind or card.hidden_since)
        if sees_all:
            self._warn(card, uuid, tenants, verdicts)
        if verdicts and rules.ends_processes:
            card.state = card.state._replace(blind=self._end(card, uuid, verdicts, bookings, rules))
        elif sees_all:
            self._say_once(card, "would-end", uuid, verdicts)
        is_waiting = card.hidden_since or self._dying or card.undoing
        is_open = is_waiting or (verdicts and rules.ends_processes)
        card.settled_on = None if is_open else (reading, bookings, rules)
        return card.state

    def _forget_the_departed(self, card: "_Card", reading: Reading) -> None:
        card.cache.forget_the_departed(reading, self._clock(), bool(self._dying))
        others = (other.cache.known for other in self._cards.values() if self._dying)
        listed = set().union(*others)
        self._dying = {
            pid: since
            for pid, since in self._dying.items()
            if pid in listed and self._clock() - since < DYING_SECONDS
        }

    def _why_blind(self, card: "_Card", reading: Reading) -> str:
        """A process that is just starting or ending looks hidden too, for a moment."""
        sees_any = any(process.has_driver for process in card.cache.known.values())
        if reading.problem or sees_any or reading.used_mib <= UNEXPLAINED_MIB:
            card.hidden_since = None
            return reading.problem
        card.hidden_since = card.hidden_since or self._clock()
        if self._clock() - card.hidden_since < HIDDEN_SECONDS:
            return ""
        return "NVML shows memory in use, but no process that can be found in this PID namespace"

    def _judge(
        self, card: "_Card", reading: Reading, tenants: list[Tenant], rules: Rules
    ) -> list[Verdict]:
        """The dying count as gone, or a second process would pay for the first one's memory."""
        if all(t.used_mib <= t.limit_mib or t.mode == "unmanaged" for t in tenants):
            card.over_since, card.undoing = {}, set()
            return []
        listed_mib = sum(reading.processes.values())
        doubt_mib = max(0, listed_mib - reading.used_mib)
        unknown_mib = listed_mib - sum(tenant.used_mib for tenant in tenants)
        dying = self._dying.keys() & reading.processes.keys()
        if dying:
            tenants = [
                t._replace(processes={p: m for p, m in t.processes.items() if p not in dying})
                for t in tenants
            ]
        # The card's figure and the list are not of one moment, so only the list counts.
        free_mib = reading.free_mib + reading.used_mib - listed_mib + doubt_mib
        free_mib += sum(reading.processes[pid] for pid in dying)
        now, limited = self._clock(), (t for t in tenants if t.mode == "enforced" and t.has_limiter)
        over = [t for t in limited if t.used_mib - doubt_mib > t.limit_mib]
        card.over_since = {t.who: card.over_since.get(t.who, now) for t in over}
        card.undoing = {w for w, since in card.over_since.items() if now - since < UNDOING_SECONDS}
        # Until then its excess is neither its own fault nor a neighbour's.
        brief = [t for t in over if t.who in card.undoing]
        if brief:
            free_mib += sum(t.used_mib - t.limit_mib for t in brief)
            tenants = [t._replace(limit_mib=t.used_mib) if t in brief else t for t in tenants]
        return judge(tenants, free_mib, rules.tolerance_mib, doubt_mib, unknown_mib)

    def _end(
        self, card: "_Card", uuid: str, suspects: list[Verdict], bookings: Bookings, rules: Rules
    ) -> str:
        """Pins the suspects' processes, and only then takes the figures on which it acts. A process
        that is alive before and after a reading is the one that the reading meant.

        Returns why it could not act.
        """
        accused = {pid for suspect in suspects for pid in suspect.tenant.processes}
        with ExitStack() as cleanup:
            try:
                handles = self._pin(accused, card, cleanup)
                asked_at = self._clock()
                reading = self._read(uuid, False)
                if reading.problem or self._clock() - asked_at > STALE_SECONDS:
                    return reading.problem or "NVML answers too slowly"
                self._forget_the_departed(card, reading)
                for pid in [pid for pid in handles if not self._processes.is_alive(handles[pid])]:
                    del handles[pid]
                    card.cache.known.pop(pid, None)
                tenants = _tenants(uuid, reading, card.cache.known, bookings)
                verdicts = self._judge(card, reading, tenants, rules)
                pinned = [v for v in verdicts if v.tenant.processes.keys() <= handles.keys()]
                spared = [v for v in pinned if not self._may_be_signalled(uuid, v, reading)]
                self._say_once(card, "would-end", uuid, spared)
                for verdict in (each for each in pinned if each not in spared):
                    for pid in verdict.pids:
                        if not self._end_restored(pid):
                            self._processes.kill(handles[pid])
                        self._dying[pid] = self._clock()
                    self._report(Finding("ended", uuid, *verdict))
            except OSError as error:
                return f"processes cannot be signalled through a pidfd: {error.strerror}"
        return ""

    def _may_be_signalled(self, uuid: str, verdict: Verdict, reading: Reading) -> bool:
        """Killing a client of MPS that still has work can hang or corrupt the others."""
        clients = reading.mps_clients.intersection(verdict.pids)
        return all(self._end_mps_client(uuid, pid) for pid in clients)

    def _pin(self, pids: set[int], card: "_Card", cleanup: ExitStack) -> dict[int, int]:
        handles = {}
        for pid in pids:
            card.cache.known.pop(pid, None)
            if (handle := self._processes.pin(pid)) is not None:
                cleanup.callback(self._processes.unpin, handle)
                if process := self._processes.describe(pid):
                    card.cache.known[pid], handles[pid] = process, handle
        return handles

    def _warn(
        self, card: "_Card", uuid: str, tenants: list[Tenant], verdicts: list[Verdict]
    ) -> None:
        near, unbooked = [], []
        warned = card.said.get("near-limit", ())
        doubtful = [t for t in tenants if not t.has_limiter or t.mode == "unbooked"]
        for tenant in (each for each in doubtful if not each.is_provisional):
            percent = REARMING_PERCENT if tenant.who in warned else WARNING_PERCENT
            is_held = (
                tenant.has_limiter
                or tenant.is_bypassed
                or tenant.mode not in ("enforced", "unenforced")
            )
            if not is_held and 100 * tenant.used_mib >= percent * tenant.limit_mib:
                near.append(Verdict(tenant, ()))
            elif tenant.mode == "unbooked":
                unbooked.append(Verdict(tenant, ()))
        self._say_once(card, "near-limit", uuid, near)
        self._say_once(card, "unbooked", uuid, unbooked)
        over = card.over_since.keys() - card.undoing - {each.tenant.who for each in verdicts}
        spared = [t for t in tenants if over and t.who in over and t.mode == "enforced"]
        self._say_once(card, "spared", uuid, [Verdict(t, ()) for t in spared])
        bypassed = [t for t in doubtful if t.is_bypassed and t.mode == "enforced"]
        self._say_once(card, "bypassed", uuid, [Verdict(t, ()) for t in bypassed])

    def _say_once(self, card: "_Card", kind: Kind, uuid: str, cases: list[Verdict]) -> None:
        """Again only after the case has passed."""
        for case in cases:
            if case.tenant.who not in card.said.get(kind, ()):
                self._report(Finding(kind, uuid, *case))
        card.said[kind] = {case.tenant.who for case in cases}


class _Card:
    def __init__(self, processes: Processes) -> None:
        self.state: CardState | None = None
        self.settled_on: object = None
        self.cache = ProcessCache(processes)
        self.over_since: dict[Who, float] = {}  # of tenants with the limiter
        self.undoing: set[Who] = set()  # those of them that may still put it right
        self.hidden_since: float | None = None
        self.said: dict[Kind, set[Who]] = {}


def _tenants(
    uuid: str, reading: Reading, known: Mapping[int, Process], bookings: Bookings
) -> list[Tenant]:
    groups: dict[Hashable, dict[int, int]] = {}
    unlimited = set()
    for pid, mib in reading.processes.items():
        if (process := known.get(pid)) and process.has_driver:
            groups.setdefault(process.owner, {})[pid] = mib
            if process.is_bypassed or not process.has_limiter:
                unlimited.add(pid)
    return [
        tenant if unlimited.isdisjoint(tenant.processes) else _not_held(tenant, known)
        for tenant in bookings.tenants(uuid, groups)
    ]


def _not_held(tenant: Tenant, known: Mapping[int, Process]) -> Tenant:
    largest = max(tenant.processes, key=tenant.processes.__getitem__)
    return tenant._replace(
        has_limiter=False,
        is_bypassed=any(known[pid].is_bypassed for pid in tenant.processes),
        sees_slice=known[largest].has_limiter,
    )
