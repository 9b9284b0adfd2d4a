"""How `top` and `inspect` lay out what they are told."""

import time

import pytest

from aliquot.model.calendar import time_text
from aliquot.model.pod import LivePod
from aliquot.queries.bookings import tenants_bookings
from aliquot.queries.pods import SeenPod
from aliquot.queries.usage import seen_by
from aliquot.tools.inspect.text import inspect_text
from aliquot.tools.top.screen import Keyboard
from aliquot.tools.top.text import top_text
from tests.support.builders import request, uuid
from tests.support.history import booked
from tests.support.usage import SECRET, node_usage

FORTY = {"simulated": False, "nodes": [node_usage(f"gpu-node-{n:02}", 100 * n) for n in range(20)]}


@pytest.mark.parametrize("size", [(80, 23), (80, 49), (200, 23)])
def test_forty_cards_fit_on_a_screen_with_their_totals(size):
    columns, lines = size
    screen = top_text(FORTY, size=size)[:lines]
    assert screen[0] == "40 cards: 62000 MiB used and 528000 booked of 960000; 5.9 GPUs busy"
    cards = [line for line in screen if "[" in line]
    assert "".join(cards).count("]") == 40 and max(map(len, cards)) <= columns


def test_cards_and_tenants_are_sorted_largest_first():
    lines = top_text(FORTY, "used")
    tenants = next(n for n, line in enumerate(lines) if "TENANT" in line)
    assert lines[3].split()[:2] == ["gpu-node-19", "0"] and " 3100 " in lines[3]
    assert SECRET in lines[tenants + 1] and "1900 MiB" in lines[tenants + 1]
    assert top_text(FORTY, "unused")[3].startswith("gpu-node-00")


def test_a_namespace_sees_room_that_nobody_booked_as_taken_too():
    node = node_usage("n1")
    node["gpus"][0]["unsoldMiB"] = 9600
    lines = top_text({"simulated": False, "namespace": "mine", "nodes": [seen_by("mine", node)]})
    assert lines[0] == "mine: 1200 MiB used and 2400 booked; 0.1 GPUs busy"
    assert f"[AAaa{'=' * 36}]" in lines[3]


def test_no_key_is_lost_however_the_reads_fall():
    keys = [b"j", b"\x1b[B", b"\x1b[B", b"\x1b[6~", b"\x1bOA", b"s", b"q"]
    typed = b"".join(keys)
    for cut in range(len(typed)):
        keyboard = Keyboard()
        assert keyboard.keys_in(typed[:cut]) + keyboard.keys_in(typed[cut:]) == keys
    assert Keyboard().keys_in(b"\x1bq")[-1] == b"q"


def test_a_viewer_inspects_their_slices_with_use_and_their_waiting_pods():
    since = time_text(time.time() - 3.5 * 3600)
    waiting = LivePod("3", "mine", "next", "", False, request(memory="20Gi"), False, None)
    pods = [
        booked("1", 2400, "mine", uuid(0), name="notebook"),
        SeenPod("3", waiting._replace(created_at=since), "", "no room; it is kept [RoomKept]"),
    ]
    usage = {"simulated": False, "nodes": [seen_by("mine", node_usage("n1"))]}
    report = tenants_bookings(usage, pods)
    lines = inspect_text(report, details=True, namespace="mine")
    assert "14400/24000 MiB" in lines[1] and "1200 MiB, 10%" in lines[1]
    assert "14400 of 24000 MiB booked (60%), and 1200 used by mine" in lines
    assert " ".join(lines[-2].split()).startswith("mine/notebook n1 main 0 2400 MiB - 1200 MiB,")
    assert lines[-1] == "waiting: mine/next wants 20480 MiB, for 3 h: no room; it is kept"
    assert SECRET not in str(report)
