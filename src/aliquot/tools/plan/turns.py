"""What `control` adds to placing pods one by one: gangs, preemption and kept room."""

from collections import Counter
from collections.abc import Callable, Collection, Hashable, Sequence
from functools import partial
from itertools import count
from typing import NamedTuple

from aliquot.model.budget import Budget, covering
from aliquot.model.cluster import Booking, Cluster
from aliquot.model.gang import Gang, why_incomplete
from aliquot.model.pod import LivePod
from aliquot.model.priority import PriorityClass
from aliquot.model.quota import PodInfo
from aliquot.placement.filter.scheduling import Constraints, constraints_in
from aliquot.placement.preemption.choice import choose_victims
from aliquot.placement.preemption.victims import Candidate
from aliquot.placement.queue.draining import Drainer, Running
from aliquot.placement.queue.keeper import Keeper, Waiter
from aliquot.placement.queue.kept_room import KeptRoom
from aliquot.placement.queue.order import Turn, in_turn
from aliquot.placement.queue.room import Member, Room, free_room, room_for_all, why_too_few
from aliquot.tools.plan.budgets import WrittenBudget
from aliquot.tools.plan.scheduler import Pending, Placed, Scheduler

MOST_SORTS = 256  # of pending pods that are considered for kept room


class Ticket(NamedTuple):
    """One pod's request for a place."""

    name: str  # with its namespace
    info: PodInfo
    constraints: Constraints
    only: str  # the node of a DaemonSet's pod
    priority: PriorityClass
    gang: Gang | None
    is_replaced: bool  # by a controller, once it has been evicted
    is_brief: bool  # It is gone before the next pod comes.


class _Holder(NamedTuple):
    name: str
    priority: int
    gang: Gang | None
    source: Ticket | Booking


class Turns:
    def __init__(self, cluster: Cluster, scheduler: Scheduler) -> None:
        self.sizes = dict(cluster.gang_sizes)
        self.fates: dict[str, Placed | Pending] = {}  # by key. A later pod may change one.
        self.victims: dict[str, list[str]] = {}  # by the key of the pod that evicts them
        self.written_budgets: dict[tuple[str, str], WrittenBudget] = {}  # by namespace and name
        self._tickets: list[Ticket] = []
        self._scheduler = scheduler
        self._placer = placer = scheduler.placer
        self._budgets = cluster.budgets
        self._holders = {
            b.info.key: _Holder(f"{b.info.namespace}/{b.name}", b.priority, b.gang, b)
            for b in cluster.bookings
        }
        self._least = min((holder.priority for holder in self._holders.values()), default=None)
        self._gangs: dict[Gang, list[Ticket]] = {}
        self._without_gpus: Counter[Gang] = Counter()
        self._numbers = count()
        self._kept = KeptRoom(placer)
        lifetimes = {b.info.key: Running(b.lifetime) for b in cluster.bookings}
        self._now = max((each.lifetime.placed_at or 0 for each in cluster.bookings), default=0)
        drainer = Drainer(placer, lambda key: lifetimes.get(key, Running()))
        self._keeper = Keeper(placer, self._kept, drainer)
        self._waiters: dict[Hashable, Waiter] = {}  # the first of each sort
        self._names: dict[str, str] = {}  # of those, by key
        self._refused: dict[Hashable, tuple[int, Pending]] = {}  # by sort, and as of which change

    def see_queue(self, pods: Sequence[LivePod]) -> None:
        """The live cluster's pending pods are older than any planned one, and may keep room."""
        alone = {gang for gang in (pod.gang for pod in pods) if gang and self._size_of(gang) == 1}
        for entry in in_turn(pods, alone):
            tickets = list(filter(None, map(self._ticket_of, entry)))
            gang, needed = entry[0].gang, 1
            if gang and gang not in alone:
                size, missing = self.standing_of(gang)
                needed = max(1, missing - sum(not pod.request for pod in entry)) if size else 0
            if 0 < needed <= len(tickets):
                sort = gang if needed > 1 else self._sort(tickets[0])
                self._wait(tickets, needed, max(map(self._turn, tickets)), sort)

    def _ticket_of(self, pod: LivePod) -> Ticket | None:
        if not (pod.request and (constraints := constraints_in(pod.node_rules))):
            return None
        info = pod.info._replace(key=f"queued-{next(self._numbers)}")
        name, priority = f"{pod.namespace}/{pod.name}", PriorityClass(pod.priority)
        return Ticket(name, info, constraints, "", priority, pod.gang, False, False)

    def submit(self, ticket: Ticket) -> str:
        """Returns its key in `fates`."""
        ticket = ticket._replace(info=ticket.info._replace(key=f"planned-{next(self._numbers)}"))
        self._tickets.append(ticket)
        if ticket.gang and self._size_of(ticket.gang) != 1:
            self._gangs.setdefault(ticket.gang, []).append(ticket)
        else:
            self._place(ticket._replace(gang=None))
        return ticket.info.key

    def count_member(self, gang: Gang) -> None:
        """One without GPUs, which may run on a node that `plan` does not know."""
        self._without_gpus[gang] += 1

    def start_gangs(self, is_last_call: bool = False) -> None:
        for gang, tickets in list(self._gangs.items()):
            size = self._size_of(gang)
            if is_last_call or (size and len(tickets) + self._without_gpus[gang] >= size):
                self._start(gang, self._gangs.pop(gang))

    def standing_of(self, gang: Gang) -> tuple[int | None, int]:
        """Its size, and how many members with GPUs must still start together."""
        size, booked = self._size_of(gang), self._placer.booked
        running = sum(h.gang == gang and key in booked for key, h in self._holders.items())
        return size, (size or 0) - running - self._without_gpus[gang]

    def _size_of(self, gang: Gang) -> int | None:
        return gang.size_by(self.sizes)

    def _place(self, ticket: Ticket) -> None:
        key, turn, scheduler = ticket.info.key, self._turn(ticket), self._scheduler
        if self._refused and (known := self._refused.get(self._sort(ticket))):
            self._placer.survey(ticket.info)
            if known[0] == scheduler.changes:
                self.fates[key] = known[1]
                return
        place = partial(scheduler.place, ticket.info, ticket.constraints, ticket.only)
        found = place(self._kept.short_of_host(ticket.info))
        if isinstance(found, Pending) and self._kept.is_any_behind(turn):
            with self._kept.set_aside(turn):
                found = place(self._kept.short_of_host(ticket.info))
        if isinstance(found, Placed):
            self._note_placed(ticket, found)
        elif not self._preempt([ticket], 1, turn):
            self.fates[key] = found = self._without_kept_room(place) or found
            self._wait([ticket], 1, turn, self._sort(ticket))
            self._refused[self._sort(ticket)] = scheduler.changes, found

    def _without_kept_room(self, place: Callable[[], Placed | Pending]) -> Pending | None:
        """Why it waits, with kept room told from room that is taken."""
        if not self._kept.draining:
            return None
        with self._kept.set_aside():
            if isinstance(found := place(), Pending):
                return found
            self._scheduler.release(found)
        return Pending(self._behind_kept_room([found.node.name]), ())

    def _behind_kept_room(self, nodes: Collection[str]) -> str:
        """If none is kept on these nodes, it is quota that is kept."""
        kept = self._kept.draining
        key = min(kept, key=lambda k: (set(kept[k].room.nodes).isdisjoint(nodes), kept[k].turn))
        return f"it would fit, but that room is kept for {self._names[key]}, which is ahead of it"

    def _start(self, gang: Gang, tickets: list[Ticket]) -> None:
        size, missing = self.standing_of(gang)
        if size is None:
            why = f"its PodGroup {gang.name} is neither in these files nor in the cluster"
        elif incomplete := why_incomplete(size, size - missing + len(tickets)):
            why = incomplete
        else:
            why = self._start_together(tickets, missing) if missing > 0 else ""
        for ticket in (each for each in tickets if each.info.key not in self.fates):
            if why:
                self.fates[ticket.info.key] = Pending(why, ())
            else:
                self._place(ticket)

    def _start_together(self, tickets: list[Ticket], needed: int) -> str:
        turn = max(map(self._turn, tickets))
        members, find = list(map(self._member, tickets)), partial(free_room, self._placer)
        room = room_for_all(self._placer, members, needed, find)
        if len(room.places) < needed and self._kept.is_any_behind(turn):
            with self._kept.set_aside(turn):
                room = room_for_all(self._placer, members, needed, find)
        if len(room.places) == needed:
            self._take(tickets, room)
        elif not self._preempt(tickets, needed, turn):
            with self._kept.set_aside():
                if self._kept.draining:
                    room = room_for_all(self._placer, members, needed, find)
                if len(room.places) == needed:
                    why = self._behind_kept_room(room.nodes)
                else:
                    why = f"in its gang, {why_too_few(self._placer, members, needed, room)}"
            self._wait(tickets, needed, turn, tickets[0].gang)
            return why
        return ""

    def _preempt(self, tickets: Sequence[Ticket], needed: int, turn: Turn) -> bool:
        priority, booked = -turn.unimportance, self._placer.booked
        may_preempt = all(each.priority.may_preempt and not each.is_brief for each in tickets)
        if not may_preempt or self._least is None or self._least >= priority:
            return False
        holders = {key: holder for key, holder in self._holders.items() if key in booked}
        gangs: dict[Gang | None, tuple[str, ...]] = {}
        for key, holder in holders.items():
            if holder.gang and self._size_of(holder.gang) != 1:
                gangs[holder.gang] = (*gangs.get(holder.gang, ()), key)
        candidates, budgets = {}, self._budgets_now()
        for key, holder in holders.items():
            mates = gangs.get(holder.gang, ())
            least = min(holders[each].priority for each in mates or (key,))
            if least < priority and not (holder.gang and holder.gang == tickets[0].gang):
                pod = booked[key].pod
                guarding = covering(budgets, pod.namespace, pod.affinity.labels)
                candidates[key] = Candidate(key, least, guarding, mates)
        with self._kept.if_others_left(turn):
            room = choose_victims(
                self._placer, list(map(self._member, tickets)), needed, candidates
            )
        if room is None:
            return False
        evicted = [self._evict(key, tickets[0].name) for key in room.leaving]
        self.victims[room.places[0].pod.key] = [holder.name for holder in evicted]
        self._take(tickets, room)
        for source in (holder.source for holder in evicted):
            if isinstance(source, Ticket) and source.is_replaced and not source.gang:
                self._place(source)
        return True

    def _budgets_now(self) -> Sequence[Budget]:
        """One in the files replaces the live cluster's of the same name."""
        if not (written := self.written_budgets):
            return self._budgets
        booked = self._placer.booked
        running = [booked[key].pod for key in self._holders if key in booked]
        pending = [t.info for t in self._tickets if isinstance(self.fates.get(t.info.key), Pending)]
        live = (each for each in self._budgets if (each.namespace, each.name) not in written)
        return [*live, *(each.among(running, pending) for each in written.values())]

    def _evict(self, key: str, for_whom: str) -> _Holder:
        holder = self._holders.pop(key)
        if isinstance(holder.source, Booking):
            self._scheduler.end_running(holder.source)
        else:
            placed = self.fates[key]
            assert isinstance(placed, Placed)
            self._scheduler.release(placed)
            self.fates[key] = Pending(f"it is preempted for {for_whom}", ())
        self._kept.follow(key)
        return holder

    def _take(self, tickets: Sequence[Ticket], room: Room) -> None:
        by_key = {ticket.info.key: ticket for ticket in tickets}
        for place in room.places:
            ticket = by_key[place.pod.key]
            self._note_placed(ticket, self._scheduler.put(place, ticket.constraints))

    def _note_placed(self, ticket: Ticket, placed: Placed) -> None:
        key, priority = ticket.info.key, ticket.priority.value
        self.fates[key] = placed
        self._holders[key] = _Holder(ticket.name, priority, ticket.gang, ticket)
        self._least = priority if self._least is None else min(self._least, priority)
        if any(placed.node.name in kept.room.nodes for kept in self._kept.draining.values()):
            self._review()

    def _wait(self, tickets: Sequence[Ticket], needed: int, turn: Turn, sort: Hashable) -> None:
        if sort in self._waiters or len(self._waiters) == MOST_SORTS or tickets[0].is_brief:
            return
        key, members = tickets[0].info.key, lambda: list(map(self._member, tickets))
        waiter = self._waiters[sort] = Waiter(key, turn, self._now, sort, members, needed)
        self._names[key] = tickets[0].name
        if self._keeper.is_news(waiter):
            self._review()

    def _review(self) -> None:
        self._keeper.review(sorted(self._waiters.values(), key=lambda each: each.turn), self._now)

    def _member(self, ticket: Ticket) -> Member:
        return Member(ticket.info, self._scheduler.allowed_nodes(ticket.constraints, ticket.only))

    def _turn(self, ticket: Ticket) -> Turn:
        return Turn(-ticket.priority.value, True, "", int(ticket.info.key.rpartition("-")[2]))

    def _sort(self, ticket: Ticket) -> Hashable:
        info, barred = ticket.info, self._placer.neighbours.likeness(ticket.info)
        where = ticket.constraints.selection, ticket.only
        return info.namespace, info.request, info.traits, info.host, barred, where, ticket.priority
