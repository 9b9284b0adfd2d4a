"""The parts of a card's time, and how the agent and `run` get them into the live pages."""

import os
import random

import pytest

from aliquot.enforce.limiter.live_page import read_live
from aliquot.enforce.limiter.slice_folder import read_grant, write_grant
from aliquot.local.preload import prepare_slice
from aliquot.local.shared_folders import PARENT_VARIABLE
from aliquot.local.status_folders import CardMember, Wish
from aliquot.model.assignment import Assignment, Slice
from aliquot.model.errors import UnavailableError
from aliquot.model.grant import GrantedGpu
from aliquot.model.live import MOST_LISTED, WHOLE_CARD, status_id
from aliquot.model.pod import LivePod
from aliquot.model.time_division import Member, divide
from tests.support.agent import Agent
from tests.support.builders import uuid

FREE = (0, 0)


def parts(*members):
    """From shares and priorities to weights and ranks."""
    division = divide([Member(f"{n:x}", *each) for n, each in enumerate(members)])
    return list(division.parts.values())


@pytest.mark.parametrize(
    ("members", "expected"),
    [
        ([(0, 5), (0, 5)], [FREE, FREE]),
        ([(100, 0)], [FREE]),
        ([(30, 9)], [(3000, 0)]),
        ([(40, 0), (0, 0), (0, 0)], [(4000, 0), (3000, 0), (3000, 0)]),
        ([(100, 0), (0, 0)], [(10000, 0), (100, 0)]),
        ([(20, 0), (0, 7), (0, 0), (0, 0)], [(2000, 0), (4000, 1), (2000, 0), (2000, 0)]),
        ([(0, 0)] * 3 + [(0, -10)], [(2500, 1)] * 3 + [(2500, 0)]),
        ([(10, 1000), (10, -10), (10, 0)], [(1000, 2), (1000, 0), (1000, 1)]),
    ],
)
def test_the_division(members, expected):
    assert parts(*members) == expected


def test_any_card_is_divided_whole_and_whoever_goes_first_is_listed():
    dice = random.Random(4)
    for _ in range(200):
        count = dice.randrange(2, 150)
        shares = [dice.randrange(1, 11) for _ in range(dice.randrange(1, min(count, 10)))]
        shares += [0] * (count - len(shares))
        members = [Member(f"{n:x}", share, dice.randrange(3)) for n, share in enumerate(shares)]
        division = divide(members)
        weights = [part.weight for part in division.parts.values()]
        assert min(weights) > 0 and sum(weights) <= WHOLE_CARD
        assert all(weights[n] == 100 * share for n, share in enumerate(shares) if share)
        ranked = {status_id(name) for name, part in division.parts.items() if part.rank}
        assert ranked <= {each.id for each in division.listed}
        assert len(division.listed) <= MOST_LISTED


class Node(Agent):
    def prepare(self, name, percent=None, priority=0, card=0):
        piece = Slice(container="main", uuid=uuid(card), memory_mib=1000, compute_percent=percent)
        self.prepare_pod(name, [piece], priority)

    def prepare_pod(self, name, slices, priority=0):
        pod = LivePod(name, "team", name, "n1", False, None, False, None, ())
        wanted = Assignment(slices=tuple(slices))
        for container in dict.fromkeys(piece.container for piece in slices):
            self.state.prepare(pod._replace(priority=priority), wanted, container, container, {})

    def folder_of(self, name, container="main"):
        return self.run_folder / "pods" / name / "containers" / container

    def part(self, name, container="main", gpu=0):
        page = read_live(self.folder_of(name, container))[gpu]
        return page.weight, page.rank


@pytest.fixture
def node(tmp_path):
    return Node(tmp_path)


@pytest.mark.parametrize("restarts", [False, True])
def test_neighbours_follow_a_share_that_comes_and_goes(node, restarts):
    node.prepare("a"), node.prepare("b"), node.prepare("apart", card=1)
    assert node.part("a") == FREE
    node.prepare("owner", 40, priority=100)
    if restarts:
        node.restart()
    assert [node.part(name) for name in ("owner", "a", "apart")] == [(4000, 1), (3000, 0), FREE]
    node.state.unprepare("b")
    assert node.part("a") == (6000, 0)
    node.state.unprepare("owner")
    assert node.part("a") == FREE


def test_an_agent_that_ended_before_it_told_the_neighbours_tells_them_at_its_start(node):
    node.prepare("a"), node.prepare("owner", 40)
    (node.run_folder / "pods/owner/assignment.json").unlink()
    node.restart()
    assert node.part("a") == FREE


def test_each_card_of_a_container_is_divided_by_itself(node):
    node.prepare_pod("a", [Slice(container="main", uuid=uuid(n), memory_mib=1000) for n in (1, 0)])
    node.prepare("owner", 40)
    assert [node.part("a", gpu=number) for number in (0, 1)] == [FREE, (6000, 0)]


def test_init_containers_have_their_own_shares_and_count_once(node):
    node.prepare("a")
    slices = [
        Slice(container=name, role="init", uuid=uuid(0), memory_mib=1000, compute_percent=percent)
        for name, percent in (("small", 10), ("large", 40))
    ]
    node.prepare_pod("b", slices)
    got = [node.part("b", "small"), node.part("b", "large"), node.part("a")]
    assert got == [(1000, 0), (4000, 0), (6000, 0)]


@pytest.mark.parametrize(("percent", "expected"), [(40, (3000, 0)), (None, (5000, 1))])
def test_an_older_limiter_keeps_its_share_and_nobody_goes_before_it(node, percent, expected):
    node.prepare("old", percent)
    folder = node.folder_of("old")
    write_grant(folder, tuple(gpu._replace(flags=0) for gpu in read_grant(folder)))
    node.prepare("plain"), node.prepare("urgent", priority=100)
    assert node.part("urgent") == expected


class Run:
    def __init__(self, parent, name, wish):
        self.folder = parent / name
        prepare_slice(str(self.folder), (GrantedGpu(uuid(0), 1024, wish.percent),), {})
        self.member = CardMember(str(self.folder), uuid(0), wish, {PARENT_VARIABLE: str(parent)})

    def part(self):
        self.member.look()
        (page,) = read_live(self.folder)
        return page.weight, page.rank


def test_a_command_without_a_share_joins_its_card_only_when_a_share_comes(tmp_path):
    plain = Run(tmp_path, "plain", Wish())
    assert plain.part() == FREE and os.listdir(tmp_path) == ["plain"]
    owner = Run(tmp_path, "owner", Wish(30, is_urgent=True))
    assert [plain.part(), owner.part()] == [(7000, 0), (3000, 1)]
    owner.member.leave()
    assert plain.part() == FREE


def test_the_status_of_an_older_command_counts_as_its_share(tmp_path):
    urgent, plain = Run(tmp_path, "urgent", Wish(is_urgent=True)), Run(tmp_path, "plain", Wish())
    Run(tmp_path, "old", Wish(60))
    (status,) = tmp_path.glob("aliquot-turns-*/*-60")
    status.rename(status.with_name(status.name[1:]))
    assert [urgent.part(), plain.part()] == [(2000, 0), (2000, 0)]
    with pytest.raises(UnavailableError, match="ask for 40 or less"):
        Run(tmp_path, "more", Wish(41))


def test_an_unusable_folder_stops_only_a_command_that_asks_for_time(tmp_path):
    (tmp_path / f"aliquot-turns-{uuid(0)}").touch()
    assert Run(tmp_path, "plain", Wish()).part() == FREE
    with pytest.raises(UnavailableError, match="not a folder"):
        Run(tmp_path, "urgent", Wish(is_urgent=True))
