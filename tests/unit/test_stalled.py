import asyncio

from aliquot.control.stalled import Stalled
from aliquot.kube.objects import LiveNode
from aliquot.model.assignment import Assignment, Slice
from aliquot.model.pod import LivePod
from tests.support.builders import inventory, uuid


class Api(list):
    async def annotate(self, path, annotations):
        self.append(path.rpartition("/")[2])


def bound(name, **fields):
    held = Assignment(slices=(Slice(container="main", uuid=uuid(0), memory_mib=1000),))
    return LivePod(name, "default", name, "n1", False, None, True, held)._replace(**fields)


def test_only_pods_that_wait_for_a_returning_card_are_woken_and_only_once():
    pods = (
        bound("waits"),
        bound("runs", running=(("main", "id"),)),
        bound("elsewhere", node="n2"),
        bound("ends", ends_by=1.0),
    )
    stalled = Stalled(api := Api(), {pod.key: pod for pod in pods})
    for withheld, woken in ((None, []), ("why", []), (None, ["waits"]), (None, ["waits"])):
        stalled.see_node("n1", LiveNode("n1", "", inventory(10000, withheld=withheld)))
        asyncio.run(stalled.wake())
        assert api == woken
