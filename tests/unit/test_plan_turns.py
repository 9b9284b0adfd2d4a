"""`plan`'s gangs, preemption and kept room."""

import pytest

from aliquot.kube.objects import live_pod
from aliquot.model.cluster import Booking
from aliquot.model.errors import BadInputError
from tests.support.builders import pod, quota, workload
from tests.support.control import stored
from tests.support.planning import Planning, gpu_node
from tests.support.turns import in_gang

URGENT, LESSER = ({"priorityClassName": f"aliquot-{name}"} for name in ("urgent", "preemptible"))
MARKS = {"labels": {"scheduling.x-k8s.io/pod-group": "g"}}


@pytest.fixture
def planned(tmp_path):
    planning = Planning(tmp_path, [gpu_node(count=2)])
    return lambda *objects: {each["name"]: each for each in planning(*objects)}


def statuses(pods):
    return [each["status"] for each in pods.values()]


def pod_group(size):
    head = {"apiVersion": "scheduling.x-k8s.io/v1alpha1", "kind": "PodGroup"}
    return head | {"metadata": {"name": "g"}, "spec": {"minMember": size}}


def workers(count, **spec):
    return workload("Job", pod("w", metadata=MARKS, spec=spec, gpus=1), parallelism=count)


def test_a_gang_is_placed_whole_or_not_at_all(planned):
    pods = planned(workers(3), pod_group(3), pod("other", gpus=1))
    assert statuses(pods) == ["pending"] * 3 + ["placed"]
    assert "must start together, and there is room for 2" in pods["w-0"]["reason"]
    launcher = pod("launcher", metadata=MARKS)
    pods = planned(pod_group(3), workers(2), launcher)
    assert statuses(pods) == ["placed", "placed", "ignored"]
    assert "counts as a member of its gang" in pods["launcher"]["reason"]
    assert statuses(planned(pod_group(2), workers(3))) == ["placed", "placed", "pending"]
    assert "has only 2" in planned(pod_group(3), workers(2))["w-0"]["reason"]
    assert "PodGroup g is neither" in planned(workers(2))["w-0"]["reason"]


def test_an_urgent_pod_evicts_from_several_cards_and_a_gang_goes_whole(planned):
    lesser = workload("Deployment", pod("lesser", memory="9Gi", spec=LESSER), replicas=2)
    pods = planned(lesser, pod("urgent", gpus=2, spec=URGENT))
    assert statuses(pods) == ["pending", "pending", "placed"]
    assert sorted(pods["urgent"]["preempts"]) == ["default/lesser-0", "default/lesser-1"]
    pods = planned(pod_group(2), workers(2), pod("urgent", memory="1Gi", spec=URGENT))
    assert {pods[name]["reason"] for name in ("w-0", "w-1")} == {
        "it is preempted for default/urgent"
    }


def test_a_priority_class_in_the_files_counts_with_its_policy(planned):
    head = {"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "value": 5}
    late = pod("late", gpus=1, spec={"priorityClassName": "own"})
    for policy, status in (("Never", "pending"), ("PreemptLowerPriority", "placed")):
        own = head | {"metadata": {"name": "own"}, "preemptionPolicy": policy}
        assert planned(own, pod("first", gpus=2), late)["late"]["status"] == status
    assert "does not know its PriorityClass" in planned(late)["late"]["warnings"][0]


def test_room_is_kept_for_the_first_pod_that_waits(planned):
    small = {"memory": "1Gi"}
    pods = planned(
        pod("a", **small), pod("pair", gpus=2), pod("b", **small), pod("c", spec=URGENT, **small)
    )
    assert statuses(pods) == ["placed", "pending", "pending", "placed"]
    assert "kept for default/pair" in pods["b"]["reason"]
    gang = (pod(name, metadata=in_gang("g", 2), **small) for name in ("x", "y"))
    pods = planned(pod("a", **small), pod("pair", gpus=2), *gang)
    assert statuses(pods) == ["placed"] + ["pending"] * 3
    assert "kept for default/pair" in pods["x"]["reason"]


def test_a_gang_that_waits_beside_idle_cards_is_told_why(planned):
    reason = planned(quota(gpus=1), pod_group(2), workers(2))["w-0"]["reason"]
    assert reason.endswith("room for 1 within the quota of namespace default")
    huge = workload("Job", pod("w", metadata=MARKS, memory="99Gi"), parallelism=2)
    assert "waiting will not help" in planned(pod_group(2), huge)["w-0"]["reason"]


@pytest.mark.parametrize("is_a_gang", [False, True])
def test_room_is_kept_for_the_live_clusters_pending_pods(tmp_path, is_a_gang):
    planning = Planning(tmp_path, [gpu_node(count=2)])
    planning(pod("old", memory="1Gi"))
    old = planning.pods[0].placed
    waiting = [pod(f"w-{n}", metadata=in_gang("w", 2), gpus=1) for n in range(2)]
    queued = [live_pod(stored(each)) for each in (waiting if is_a_gang else [pod("w-0", gpus=2)])]
    planning.cluster = planning.cluster._replace(
        bookings=[Booking(old.info._replace(key="old"), "old", "n1", old.assignment)],
        queued=queued,
        makers={each.key: ("Job", "w") for each in queued},
    )
    small = pod("small", memory="1Gi")
    assert "kept for default/w-0" in planning(small)[0]["reason"]
    assert planning(pod("small", memory="1Gi", spec=URGENT))[0]["status"] == "placed"
    assert planning(workload("Job", pod("w", memory="1Gi")))[0]["status"] == "placed"


def test_a_size_that_is_no_number_is_an_error(planned):
    with pytest.raises(BadInputError, match="minMember"):
        planned(pod_group("3"), workers(3))


def budget(**spec):
    head = {"apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": {"name": "b"}}
    return head | {"spec": {"selector": {"matchLabels": {"tier": "web"}}, **spec}}


@pytest.mark.parametrize(
    ("spec", "placed"),
    [
        ({"minAvailable": 2}, 0),
        ({"minAvailable": "51%"}, 0),
        ({"minAvailable": "50%"}, 1),
        ({"maxUnavailable": 0}, 0),
        ({"maxUnavailable": 1}, 1),
        ({"maxUnavailable": "51%"}, 2),
        ({"maxUnavailable": 0, "selector": {"matchLabels": {"tier": "other"}}}, 2),
    ],
)
def test_a_budget_in_the_files_limits_preemption(planned, spec, placed):
    web = workload(
        "Deployment", pod("web", metadata={"labels": {"tier": "web"}}, gpus=1), replicas=2
    )
    pods = planned(web, *(pod(name, spec=URGENT, gpus=1) for name in "ab"), budget(**spec))
    assert [pods[name]["status"] for name in "ab"].count("placed") == placed


def test_a_budget_that_is_no_number_is_an_error(planned):
    with pytest.raises(BadInputError, match=r"spec\.minAvailable"):
        planned(budget(minAvailable="half"), pod("a", gpus=1))
