"""`why`'s place in the queue, for a person who sees only their own pods."""

from aliquot.admission.kinds import KINDS
from aliquot.model.config import Config
from aliquot.model.waiting import Wait, noted
from aliquot.tools.why.facts import Facts, Target
from aliquot.tools.why.report import why_report
from tests.support.builders import pod
from tests.support.control import stored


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
