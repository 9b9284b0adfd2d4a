"""For how long each tenant of a card has done nothing on it, by NVML alone.

Whatever cannot be seen counts as work: the time starts again, and is not given meanwhile.
"""

from collections.abc import Mapping

from aliquot.enforce.guard.guard import CardState
from aliquot.enforce.guard.verdicts import Who

Shares = Mapping[int, float] | None  # percent of the card's time, by PID

# The driver keeps its samples only for a while.
LONGEST_GAP_SECONDS = 10.0


class CardIdleness:
    """One thread writes, and any may read `seconds`."""

    def __init__(self) -> None:
        self.seconds: Mapping[Who, float] = {}  # up to the last sample
        self._quiet_since: dict[Who, float] = {}
        self._processes: dict[Who, Mapping[int, int]] = {}
        self._owners: dict[int, Who] = {}  # also of processes that have ended since that sample
        self._state: CardState | None = None
        self._sampled_at = 0.0

    def see(self, state: CardState) -> None:
        """After each look. To take or free memory is work too, and to be parked is not."""
        if state is self._state:
            return
        earlier, self._state, self._processes = self._processes, state, {}
        for tenant in state.tenants:
            self._processes[tenant.who] = {
                **self._processes.get(tenant.who, {}),
                **tenant.processes,
            }
            self._owners |= dict.fromkeys(tenant.processes, tenant.who)
        everyone = earlier.keys() | self._processes.keys()
        changed = {who for who in everyone if earlier.get(who, {}) != self._processes.get(who, {})}
        parked = {t.who for t in state.tenants if t.parking in ("parking", "parked", "empty")}
        self._wake(everyone if state.blind else changed - parked)

    def sample(self, shares: Shares, now: float) -> None:
        """NVML lists a process only if it has run since the last sample, even as 0 percent."""
        state, owners, gap = self._state, self._owners, now - self._sampled_at
        self._owners = {pid: who for who, pids in self._processes.items() for pid in pids}
        self._sampled_at = now
        if not state or state.blind or shares is None or not shares.keys() <= owners.keys():
            self._quiet_since, self.seconds = {}, {}
            return
        self._wake(
            set(self._processes) if gap > LONGEST_GAP_SECONDS else {owners[p] for p in shares}
        )
        # The work of an MPS client is put down to its server.
        clients = state.reading.mps_clients
        known = [who for who, pids in self._processes.items() if clients.isdisjoint(pids)]
        self._quiet_since = {who: self._quiet_since.get(who, now) for who in known}
        self.seconds = {who: now - since for who, since in self._quiet_since.items()}

    def _wake(self, working: set[Who]) -> None:
        """A process whose container is not known yet may be that of any in its pod."""
        pods = {who.uid for who in working if who.uid and not who.container}
        woken = {who for who in self._quiet_since if who in working or who.uid in pods}
        self._quiet_since = {who: at for who, at in self._quiet_since.items() if who not in woken}
        self.seconds = {**self.seconds, **dict.fromkeys(woken, 0.0)}
