"""Anti-affinity on cards, among pods that wait and pods that preempt."""

import pytest

from aliquot.kube.objects import LiveNode, live_pod
from aliquot.model.cordon import with_cordons
from tests.support.affinity import avoiding, labelled
from tests.support.builders import inventory, uuid
from tests.support.control import Control, stored

TWO = inventory(16000, 16000)


def start(control, app, name, card, memory="1Gi", priority=0, spec=None):
    made = labelled(app, name, memory=memory, spec=spec)
    made["metadata"]["annotations"] = {"nvidia.com/use-gpuuuid": uuid(card)}
    assert control.schedule(stored(made, priority))


def card_of(control, name):
    return live_pod(control.pods[name]).assignment.uuids


@pytest.mark.parametrize("whose", ["its own", "theirs"])
def test_an_urgent_pod_evicts_the_fewest_anti_affine_pods_although_there_is_room(whose):
    control = Control({"n1": TWO})
    theirs, own = (avoiding("urgent"), None) if whose == "theirs" else (None, avoiding("db"))
    for name, card in (("a", 0), ("b", 0), ("c", 1)):
        start(control, "db", name, card, spec=theirs)
    start(control, "other", "bystander", 1, "10Gi")
    urgent = stored(labelled("urgent", memory="1Gi", spec=own), priority=9)
    assert control.schedule(urgent) is None and control.evicted == ["c"]
    control.end("c")
    assert control.woken() == ["urgent"] and control.schedule(urgent)
    assert card_of(control, "urgent") == {uuid(1)}


def test_nobody_is_evicted_from_the_card_of_an_anti_affine_pod_that_must_stay():
    control = Control({"n1": inventory(16000)})
    start(control, "db", "db", 0, priority=9)
    start(control, "other", "large", 0, "14Gi")
    assert not control.schedule(stored(labelled("web", memory="4Gi", spec=avoiding("db")), 9))
    assert control.evicted == []


def test_a_lesser_anti_affine_pod_goes_before_a_more_important_pod_that_has_the_memory():
    control = Control({"n1": TWO})
    start(control, "db", "db", 0, priority=1)
    start(control, "other", "large", 1, "15Gi", priority=5)
    assert not control.schedule(stored(labelled("web", memory="4Gi", spec=avoiding("db")), 9))
    assert control.evicted == ["db"]


def test_a_pod_that_its_labels_bar_does_not_keep_one_of_its_size_asleep():
    control = Control({"n1": inventory(16000)})
    start(control, "db", "db", 0, spec=avoiding("web"))
    start(control, "other", "large", 0, "14Gi")
    for app in ("web", "batch"):
        assert not control.schedule(stored(labelled(app, memory="4Gi")))
    control.end("large")
    assert control.woken() == ["batch"]


def test_room_is_not_kept_on_a_card_that_has_been_cordoned():
    control = Control({"n1": TWO})
    for card in (0, 1):
        start(control, "other", f"old{card}", card, "8Gi")
    assert not control.schedule(stored(labelled("whole", gpus=1)))

    def kept():
        control.woken(after=2)
        return control.cache.ledger.node("n1").pods["kept-for-whole"].uuids

    first = kept()
    control.cache.see_node("n1", LiveNode("n1", "", with_cordons(TWO, first)))
    assert kept() == {uuid(0), uuid(1)} - first
