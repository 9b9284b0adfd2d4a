"""How a gang is read from its pods, and the order of the queue."""

import pytest

from aliquot.admission.admit import admit_pod_update
from aliquot.kube.objects import live_pod
from aliquot.model.config import Config
from aliquot.model.gang import SIZE_MARK, Gang, gang_of, least_size
from aliquot.placement.queue.order import in_turn
from tests.support.builders import admitted, pod
from tests.support.control import stored


@pytest.mark.parametrize(
    ("where", "key", "api_group"),
    [
        ("annotations", "scheduling.k8s.io/group-name", "scheduling.volcano.sh"),
        ("annotations", "scheduling.volcano.sh/group-name", "scheduling.volcano.sh"),
        ("labels", "scheduling.x-k8s.io/pod-group", "scheduling.x-k8s.io"),
        ("labels", "pod-group.scheduling.sigs.k8s.io", "scheduling.sigs.k8s.io"),
        ("annotations", "pod-group-name", "scheduling.run.ai"),
    ],
)
def test_each_mark_names_its_projects_pod_group(where, key, api_group):
    assert gang_of(pod(metadata={where: {key: "g"}}), "ns") == Gang("ns", "g", api_group)
    assert gang_of(pod(metadata={where: {key: ""}}), "ns") is None


def test_the_size_is_read_wherever_its_project_keeps_it():
    native = pod(spec={"schedulingGroup": {"podGroupName": "g"}})
    assert gang_of(native, "ns") == Gang("ns", "g", "scheduling.k8s.io")
    for text, size in (("3", 3), ("many", 0), ("-1", 0)):
        labels = {"pod-group.scheduling.sigs.k8s.io/name": "g", SIZE_MARK: text}
        assert gang_of(pod(metadata={"labels": labels}), "ns") == Gang("ns", "g", "", size)
        warnings = admitted(pod(metadata={"labels": labels}, memory="1Gi")).warnings
        assert any("start one by one" in each for each in warnings) == (not size)
    specs = [{"minMember": 4}, {"schedulingPolicy": {"gang": {"minCount": 5}}}]
    specs += [{"schedulingPolicy": {"basic": {}}}, {"minMember": "x"}, None]
    assert [least_size({"spec": spec}) for spec in specs] == [4, 5, 1, 1, 1]


def test_the_queue_goes_by_priority_and_age_and_a_gang_takes_one_turn():
    def waiting(name, second, priority=0, gang=None, **facts):
        made = live_pod(stored(pod(name, memory="1Gi"), priority, created_at=str(second)))
        return made._replace(gang=gang and Gang("default", gang, "", 2), **facts)

    pods = [
        *(waiting("young", 5), waiting("old", 1), waiting("urgent", 9, 10)),
        *(waiting("a-1", 7, 10, "a"), waiting("a-2", 3, gang="a")),
        *(waiting("b-1", 8, gang="b", node="n1", has_assignment=True), waiting("b-2", 8, gang="b")),
        waiting("gated", 0, is_gated=True),
    ]
    names = [[each.name for each in entry] for entry in in_turn(pods)]
    assert names == [["urgent"], ["b-2"], ["old"], ["a-1", "a-2"], ["young"]]


@pytest.mark.parametrize("limits", [{"memory": "1Gi"}, {"nvidia": 2}, {"cpu": 1}])
def test_every_member_comes_to_our_scheduler_and_stays_when_applied_again(limits):
    marks = {"annotations": {"scheduling.k8s.io/group-name": "g"}}
    written = pod(metadata=marks, spec={"schedulerName": "volcano"}, **limits)
    made = admitted(written).object
    assert made["spec"]["schedulerName"] == "aliquot"
    assert admitted(made, first_look=False).object == made
    assert admit_pod_update(written, made, Config()).object["spec"] == made["spec"]
    if "memory" not in limits:
        for config in ({"adopt_schedulers": ()}, {"nvidia_gpu": "ignore"}):
            assert admitted(written, **config).object == written
