"""The bookings' totals, and their cards as rows by node or by team."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple, TypedDict

from aliquot.model.errors import BadInputError
from aliquot.queries.bookings import BookedCard, BookedNode, BookedPod, Bookings
from aliquot.tools.render.slices import waits_for_room, why_withheld

COLOURS = 10  # in page.css


class Sums(TypedDict):
    """A card has 100 percent of compute. Use is None if none of it is measured."""

    pods: int
    slices: int
    bookedMiB: int
    usedMiB: int | None
    bookedComputePercent: int
    usedComputePercent: int | None


class Team(Sums):
    namespace: str


class Totals(Sums):
    nodes: int
    cards: int
    usableMiB: int
    withheld: int
    cordoned: int
    waiting: int | None  # None for a viewer who may not list pods
    waitingForRoom: int  # pods that run, and of which a call waits for room on its card


class Fleet(Bookings):
    namespace: str | None
    totals: Totals
    teams: list[Team]  # the one with the most memory first


class Row(NamedTuple):
    node: BookedNode
    gpu: BookedCard | None  # None for a node that has none to show
    pods: Sequence[BookedPod] = ()
    team: Team | None = None

    @property
    def others_mib(self) -> int:
        booked = self.gpu["bookedMiB"] + self.gpu["unsoldMiB"] if self.gpu else 0
        return max(0, booked - sum(pod["bookedMiB"] for pod in self.pods))


class _Tenant(NamedTuple):
    pod: BookedPod
    part: float  # of the card's compute that its MIG instance has


def fleet_report(bookings: Bookings, namespace: str | None) -> Fleet:
    tenants = list(_tenants(bookings))
    totals = _totals(bookings, _sums(tenants), is_whole=namespace is None)
    return {**bookings, "namespace": namespace, "totals": totals, "teams": _teams(tenants)}


def _totals(bookings: Bookings, sums: Sums, is_whole: bool) -> Totals:
    """The whole fleet's use includes what belongs to no pod of ours."""
    cards = [(node, gpu) for node in bookings["nodes"] for gpu in node["gpus"]]
    if is_whole:
        sums["bookedMiB"] = sum(gpu["bookedMiB"] for _, gpu in cards)
        sums["usedMiB"] = _known_sum(gpu["usedMiB"] for _, gpu in cards)

    def count(among: Iterable[tuple[BookedNode, BookedCard]]) -> int:
        return len({(node["name"], gpu["index"]) for node, gpu in among})

    return {
        **sums,
        "nodes": len(bookings["nodes"]),
        "cards": count(cards),
        "usableMiB": sum(gpu["usableMiB"] for _, gpu in cards),
        "withheld": count(each for each in cards if _is_withheld(*each)),
        "cordoned": count(each for each in cards if _is_cordoned(*each)),
        "waiting": len(bookings["waiting"]),
        "waitingForRoom": len({p["uid"] for _, g in cards for p in g["pods"] if waits_for_room(p)}),
    }


def _teams(everyone: Iterable[_Tenant]) -> list[Team]:
    tenants: dict[str, list[_Tenant]] = {}
    for tenant in everyone:
        tenants.setdefault(tenant.pod["namespace"], []).append(tenant)
    teams = (Team(namespace=name, **_sums(each)) for name, each in tenants.items())
    return sorted(teams, key=lambda team: (-team["bookedMiB"], team["namespace"]))


def rows_of(nodes: Iterable[BookedNode], teams: Iterable[Team], by: str, find: str) -> list[Row]:
    if by not in ("node", "team"):
        raise BadInputError(f"by: {by[:40]!r} is no grouping; write node or team")
    rows: list[Row] = []
    for node in nodes:
        rows += [Row(node, gpu, gpu["pods"]) for gpu in node["gpus"]] or [Row(node, None)]
    if by == "team":
        rows = _by_team(rows, teams)
    words = find.lower().split()[:10]
    return [row for row in rows if all(map(_words_of(row).__contains__, words))] if words else rows


def colours_of(names: Iterable[str]) -> dict[str, str]:
    """By name, so that a change of size changes no colour."""
    return {name: f"c{place % COLOURS}" for place, name in enumerate(sorted(set(names)))}


def _by_team(rows: list[Row], teams: Iterable[Team]) -> list[Row]:
    found: dict[str, tuple[Team, list[Row]]] = {team["namespace"]: (team, []) for team in teams}
    for row in rows:
        for name in {pod["namespace"] for pod in row.pods}:
            team, its_rows = found[name]
            own = [pod for pod in row.pods if pod["namespace"] == name]
            its_rows.append(Row(row.node, row.gpu, own, team))
    return [row for _, its_rows in found.values() for row in its_rows]


def _words_of(row: Row) -> str:
    words = [row.node["name"], *(f"{pod['namespace']}/{pod['name']}" for pod in row.pods)]
    if gpu := row.gpu:
        words += [gpu["model"], "is:withheld" * _is_withheld(row.node, gpu)]
        words.append("is:cordoned" * _is_cordoned(row.node, gpu))
    return " ".join(words).lower()


def _is_withheld(node: BookedNode, gpu: BookedCard) -> bool:
    return bool(node["withheld"] or why_withheld(gpu))


def _is_cordoned(node: BookedNode, gpu: BookedCard) -> bool:
    return node["cordoned"] or gpu["cordoned"]


def _tenants(bookings: Bookings) -> Iterator[_Tenant]:
    for node in bookings["nodes"]:
        card_mib: Counter[int] = Counter()
        for gpu in node["gpus"]:
            card_mib[gpu["index"]] += gpu["usableMiB"]
        for gpu in node["gpus"]:
            for pod in gpu["pods"]:
                is_on_demand = not gpu["mig"] and any(each["mig"] for each in pod["slices"])
                own_mib = pod["bookedMiB"] if is_on_demand else gpu["usableMiB"]
                yield _Tenant(pod, own_mib / (card_mib[gpu["index"]] or 1))


def _sums(tenants: Sequence[_Tenant]) -> Sums:
    def share(pod: BookedPod) -> int:
        running = (each for each in pod["slices"] if each["role"] != "init")
        return min(100, sum(100 * each["whole"] or each["computePercent"] or 0 for each in running))

    busy = ((pod["usedComputePercent"], part) for pod, part in tenants)
    return {
        "pods": len({(pod["namespace"], pod["name"]) for pod, _ in tenants}),
        "slices": sum(len(pod["slices"]) for pod, _ in tenants),
        "bookedMiB": sum(pod["bookedMiB"] for pod, _ in tenants),
        "usedMiB": _known_sum(pod["usedMiB"] for pod, _ in tenants),
        "bookedComputePercent": round(sum(share(pod) * part for pod, part in tenants)),
        "usedComputePercent": _known_sum(used and used * part for used, part in busy),
    }


def _known_sum(figures: Iterable[float | None]) -> int | None:
    every = list(figures)
    known = [figure for figure in every if figure is not None]
    return round(sum(known)) if known or not every else None
