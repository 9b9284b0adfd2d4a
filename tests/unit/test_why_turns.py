"""`why`'s place in the queue."""

import pytest

from aliquot.admission.kinds import KINDS
from aliquot.kube.objects import live_pod
from aliquot.model.assignment import Assignment, Slice
from aliquot.model.cluster import Booking, Cluster
from aliquot.model.config import Config
from aliquot.model.node import Node
from aliquot.model.quota import PodInfo
from aliquot.model.waiting import Wait, noted
from aliquot.queries.waiting import Surveyor
from aliquot.tools.why.facts import Facts, Target
from aliquot.tools.why.report import why_report
from tests.support.builders import inventory, pod, uuid
from tests.support.control import Control, stored
from tests.support.turns import in_gang


def test_replicas_get_one_answer_with_the_place_of_the_first():
    def waiting(place):
        message = "aliquot: no room" + noted(Wait.QUEUED, f"it is number {place} in the queue")
        condition = {"type": "PodScheduled", "status": "False", "message": message}
        made = stored(pod(f"web-{place}", memory="1Gi", metadata={"generateName": "web-"}))
        return made | {"status": {"conditions": [condition]}}

    pods = [waiting(4), waiting(3)]
    facts = Facts(
        Target(KINDS["Pod"], "web-3"), "default", pods[0], [], pods, [], None, Config(), {}
    )
    first, second = (each["reasons"] for each in why_report(facts)["pods"])
    assert first == second and first[-1] == "the first of these is number 3 in the queue"


def test_a_gangs_first_member_is_not_told_what_no_longer_holds():
    message = "aliquot: not yet" + noted(Wait.GANG, "its gang needs 2 members, and has only 1")
    status = {"conditions": [{"type": "PodScheduled", "status": "False", "message": message}]}
    first, second = (stored(pod(name, memory="9Gi", metadata=in_gang("g", 2))) for name in "ab")
    older = stored(pod("older", memory="9Gi"))
    piece = Slice(container="main", uuid=uuid(0), memory_mib=9000)
    booked = Booking(PodInfo("old", "default", None), "old", "n1", Assignment(slices=(piece,)))

    def answer(*queued):
        nodes = [Node("n1", {}, (), {}, inventory(16000))]
        cluster = Cluster(Config(), nodes, bookings=[booked], queued=list(map(live_pod, queued)))
        asked = first | {"status": status}
        target = Target(KINDS["Pod"], "a")
        facts = Facts(target, "default", asked, [], [asked], [], cluster, Config(), {})
        return why_report(facts)["pods"][0]

    assert "has only 1" in str(answer(first)) and "kept for those ahead" not in str(answer(first))
    later = answer(older, first, second)
    assert "complete by now" in later["reasons"][0] and "has only 1" not in str(later)
    assert "may be kept for those ahead" in later["reasons"][-1] and later["fitsNow"] is None


@pytest.mark.parametrize(
    ("ahead", "priority", "mib"),
    [(None, 0, 7000), ("12000Mi", 0, 4000), ("12000Mi", 9, 7000), ("99Gi", 0, 7000)],
)
def test_what_would_fit_now_is_what_the_scheduler_would_place(ahead, priority, mib):
    def schedules(size):
        control = Control({"n1": inventory(16000)})
        control.run("old", "n1", 0, 9000, priority=9)
        assert not any(map(control.schedule, older))
        return bool(control.schedule(stored(pod("a", memory=f"{size}Mi"), priority)))

    older = [stored(pod("older", memory=ahead))] if ahead else []
    asked = stored(pod("a", memory="8000Mi"), priority)
    piece = Slice(container="main", uuid=uuid(0), memory_mib=9000)
    booked = Booking(PodInfo("old", "default", None), "old", "n1", Assignment(slices=(piece,)))
    nodes, queued = [Node("n1", {}, (), {}, inventory(16000))], map(live_pod, (*older, asked))
    cluster = Cluster(Config(), nodes, bookings=[booked], queued=list(queued))
    survey = Surveyor(cluster).survey(asked, live_pod(asked).info)
    assert survey["fitsNow"] == [f"aliquot.dev/gpu-memory: {mib}Mi"]
    assert schedules(mib) and not schedules(mib + 1)
