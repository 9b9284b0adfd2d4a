"""The placeholders for some imagined nodes, and how to get there from those that exist.

Cluster Autoscaler adds no node to any pool until its oldest waiting GPU pod is 30 s old. So a
placeholder stays, although the pods that it stands for change.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import reduce
from itertools import zip_longest
from typing import NamedTuple

from msgspec import structs

from aliquot.model.host import Host
from aliquot.model.pools import Placeholder
from aliquot.placement.pools.estimate import Room, Share
from aliquot.placement.pools.needs import MOST_TOLERATIONS

# By then, a placeholder that has brought no node may be asking for one that does not exist.
PATIENCE_SECONDS = 180.0


class Wanted(NamedTuple):
    placeholder: Placeholder
    # What to ask for if that brings no node. While the nodes' size is unknown, the pods of a card
    # may need more CPU than one has.
    fallback: Placeholder


class Existing(NamedTuple):
    name: str
    placeholder: Placeholder | None  # None if it cannot be read
    age: float
    is_marked: bool = True


class Changes(NamedTuple):
    to_delete: list[Existing]
    to_create: list[Placeholder]


def wanted_for(nodes: Sequence[Room]) -> list[Wanted]:
    wanted, last = [], {room.template.pool.name: room for room in nodes if room.template}
    for room in nodes:
        assert room.template
        pool = room.template.pool
        bare = Placeholder(pool=pool.name, labels=tuple(sorted(pool.labels.items())))
        ours = [_for_cards(bare, len(cards), shares, room) for cards, shares in _by_card(room)]
        # The autoscaler would put other placeholders on cards that our pods cannot use.
        is_closed = room.template.daemons or any(s.pod.needs.alone_with for s in room.shares)
        if is_closed and room is not last[pool.name]:
            spare = structs.replace(ours[0].placeholder, gpus=1, host=Host())
            unused = pool.gpus_per_node - sum(each.placeholder.gpus for each in ours)
            ours += [Wanted(spare, spare)] * unused
        wanted += ours
    return wanted


def _by_card(room: Room) -> list[tuple[set[int], list[Share]]]:
    """Cards that one pod joins count as one group."""
    index_of = {gpu.uuid: gpu.index for gpu in room.node.gpus}
    groups: list[tuple[set[int], list[Share]]] = []
    for share in room.shares:
        cards, shares = {index_of[uuid] for uuid in share.given.uuids}, [share]
        for group in [group for group in groups if group[0] & cards]:
            groups = [other for other in groups if other is not group]
            cards, shares = cards | group[0], group[1] + shares
        groups.append((cards, shares))
    return groups


def _for_cards(bare: Placeholder, gpus: int, shares: list[Share], room: Room) -> Wanted:
    assert room.template
    hosts = [share.pod.info.host for share in shares]
    tolerations = dict.fromkeys(each for share in shares for each in share.pod.needs.tolerations)
    full = structs.replace(
        bare,
        gpus=gpus,
        terms=next((share.terms for share in shares if share.terms), ()),
        host=reduce(Host.plus, hosts),
        tolerations=tuple(tolerations)[: 2 * MOST_TOLERATIONS],
    )
    least = Host(*map(min, zip(*hosts, strict=True)))
    return Wanted(full, full if room.template.is_sized else structs.replace(full, host=least))


def changes(existing: Iterable[Existing], wanted: Iterable[Wanted]) -> Changes:
    have: dict[object, list[Existing]] = defaultdict(list)
    want: dict[object, list[Wanted]] = defaultdict(list)
    for old in sorted(existing, key=lambda old: -old.age):
        have[old.placeholder and old.placeholder.shape].append(old)
    for new in wanted:
        want[new.placeholder.shape].append(new)
    result = Changes([], [])
    for shape in [*want, *(shape for shape in have if shape not in want)]:
        for found, needed in _pairs(have[shape], want[shape]):
            if found and needed and not _is_in_vain(found, needed):
                continue
            if found:
                result.to_delete.append(found)
            if needed:
                result.to_create.append(needed.fallback if found else needed.placeholder)
    return result


def _pairs(
    existing: list[Existing], wanted: list[Wanted]
) -> Iterator[tuple[Existing | None, Wanted | None]]:
    """Equal ones first. Of the others the oldest stay, each for one of a like size."""
    unmatched: dict[Placeholder | None, list[Wanted]] = defaultdict(list)
    for new in wanted:
        unmatched[new.placeholder].append(new)
    others = []
    for old in existing:
        if unmatched[old.placeholder]:
            yield old, unmatched[old.placeholder].pop()
        else:
            others.append(old)
    rest = [new for alike in unmatched.values() for new in alike]
    rest.sort(key=lambda new: new.placeholder.host, reverse=True)
    staying, surplus = others[: len(rest)], others[len(rest) :]
    staying.sort(key=lambda old: old.placeholder.host if old.placeholder else (), reverse=True)
    yield from zip_longest(staying + surplus, rest)


def _is_in_vain(old: Existing, new: Wanted) -> bool:
    """One that asks for less than it might is not: once its node is there, we count again."""
    assert old.placeholder
    asked, needed = old.placeholder, new.fallback
    is_larger = any(had > need for had, need in zip(asked.host, needed.host, strict=True))
    is_kept_off = not set(needed.tolerations) <= set(asked.tolerations)
    return old.age >= PATIENCE_SECONDS and (is_larger or is_kept_off)
