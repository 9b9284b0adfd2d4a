"""Pods for which waiting will not help, and a pod's CPU and memory."""

import asyncio

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from msgspec import structs

from aliquot.kube.objects import live_pod
from aliquot.model.cluster import Cluster
from aliquot.model.config import Config
from aliquot.model.inventory import Inventory
from aliquot.model.node import Node
from aliquot.model.quota import PodInfo, parse_quota
from aliquot.placement.placer import Placer
from aliquot.queries.waiting import Surveyor
from tests.support.builders import SIDECAR, container, inventory, pod, quota, workload
from tests.support.control import Control, stored
from tests.support.planning import Planning
from tests.unit.test_agreement import NODES, manifests

NO_NODE = "waiting will not help, since no node could take it even if it were empty"
NO_QUOTA = "waiting will not help, since it takes more than a quota of its namespace allows in all"


def warnings(control, manifest):
    answer = asyncio.run(control.review(manifest))
    assert answer["allowed"]
    return [each for each in answer["warnings"] if "waiting" in each]


@pytest.fixture
def full():
    control = Control({"big": inventory(24000, 24000), "small": inventory(16000)})
    for card in (0, 1):
        control.run(f"tenant{card}", "big", card, 24000)
    return control


@pytest.mark.parametrize(
    ("manifest", "detail"),
    [
        (pod(gpumem=40000), "wants 40000 MiB; the most that is free on one card is 24000 MiB"),
        (pod(nvidia=3), "there are only 2 to choose from"),
        (pod(**{"nvidia.com/mig-1g.5gb": 1}), "there is none under that name"),
        (
            pod(nvidia=1, metadata={"annotations": {"nvidia.com/use-gpuuuid": "GPU-x"}}),
            "no card is in use-gpuuuid GPU-x",
        ),
        (pod("p", *(container(n, gpumem=13000) for n in "abc")), "do not fit together"),
    ],
)
def test_a_pod_that_no_node_could_take_is_told_so(full, manifest, detail):
    for form in (manifest, workload("CronJob", manifest)):
        (warning,) = warnings(full, form)
        assert warning.startswith(NO_NODE) and detail in warning and "big" not in warning
    assert full.ask(stored(manifest)).endswith(f"; {NO_NODE} [Infeasible]")


def test_a_pod_that_only_waits_for_others_is_not(full):
    assert warnings(full, pod(gpumem=24000)) == []
    # The scheduler has left the large node out, as it does while that has no CPU.
    assert "waiting" not in full.ask(stored(pod(gpumem=24000)), ["small"])


def test_a_card_that_is_away_for_now_gives_hope():
    (card,) = inventory(80000).gpus
    for away in (
        Inventory(gpus=(structs.replace(card, withheld="unhealthy"),)),
        Inventory(gpus=(structs.replace(card, unsold_mib=70000),)),
        Inventory(gpus=(card,), withheld="released"),
        Inventory(gpus=(), withheld="the driver is not loaded"),
    ):
        assert warnings(Control({"a": away, "b": inventory(16000)}), pod(gpumem=40000)) == []
    assert warnings(Control(), pod(gpumem=40000)) == []


@pytest.mark.parametrize(
    ("limit", "limits", "least"),
    [
        (quota(memory="8Gi"), {"memory": "9Gi"}, "9216 MiB"),
        (quota(memory="8Gi"), {"memory": "8Gi"}, None),
        (quota(memory="8Gi"), {"nvidia": 0.5}, None),
        (quota(memory="8Gi"), {"nvidia": 1}, "16000 MiB"),
        (quota(nvidia=1), {"nvidia": 2, "gpumem": 1000}, "2"),
        (quota(nvidia=0, spec={"scopes": ["Terminating"]}), {"nvidia": 1}, None),
        (quota(nvidia=0, in_namespace="other"), {"nvidia": 1}, None),
    ],
)
def test_a_pod_that_is_larger_than_a_whole_quota_is_told_so(full, limit, limits, least):
    parsed = parse_quota(limit)
    full.cache.see_quota(parsed.key, parsed)
    said = warnings(full, pod(**limits))
    assert [f"{NO_QUOTA}: at least {least} of" in each for each in said] == [True] * bool(least)
    assert not least or full.ask(stored(pod(**limits))).endswith(f"; {NO_QUOTA} [Infeasible]")


def test_why_looks_only_at_the_nodes_that_the_pod_selects():
    sizes = {"big": 80000, "small": 16000}
    nodes = [Node(name, {"size": name}, (), {}, inventory(mib)) for name, mib in sizes.items()]
    surveyor = Surveyor(Cluster(Config(), nodes))

    def hopeless(**selector):
        waiting = stored(pod(gpumem=40000, spec={"nodeSelector": selector}))
        return surveyor.survey(waiting, live_pod(waiting).info)["hopeless"]

    assert hopeless(size="small").startswith(NO_NODE)
    assert hopeless() is hopeless(size="to-come") is None


@settings(max_examples=150, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    manifests(),
    st.sampled_from(["memory", "compute", "gpus", "nvidia", "gpumem", "shared", "aliyun"]),
    st.sampled_from([0, 1, 2, 100, 9000, "9Gi"]),
)
def test_no_pod_that_fits_an_empty_cluster_is_called_hopeless(tmp_path, manifest, key, hard):
    planned, limit = Planning(tmp_path, NODES), quota(**{key: hard})
    planned(limit, manifest)
    (found,) = planned.pods
    if found.status == "placed":
        placer = Placer.of(planned.cluster._replace(quotas=[parse_quota(limit)]))
        assert not placer.bounds("default").why_infeasible(PodInfo("", "default", found.request))


def resources(**sections):
    return {"resources": sections}


@pytest.mark.parametrize(
    ("spec", "own", "cpu_milli", "memory_mib"),
    [
        (resources(requests={"cpu": 16, "memory": "64Gi"}), {}, 16000, 65536),
        (resources(requests={"cpu": 4}), {"cpu": 1, "memory": "1Gi"}, 4000, 1024),
        (resources(limits={"cpu": 4, "memory": "2Gi"}), {"cpu": 1}, 1000, 2048),
        ({"overhead": {"cpu": "500m", "memory": "2Gi"}}, {"cpu": 8}, 8500, 2048),
        (resources(requests={"cpu": 2}) | {"overhead": {"cpu": "250m"}}, {}, 2250, 0),
        ({"initContainers": [container("s", SIDECAR, cpu=1)], "overhead": {"cpu": 1}}, {}, 2000, 0),
    ],
)
def test_cpu_and_memory_are_counted_as_kubernetes_counts_them(
    tmp_path, spec, own, cpu_milli, memory_mib
):
    main = container(gpumem=1000)
    main["resources"]["limits"] |= own
    manifest = pod("p", main, spec=spec)
    assert live_pod(stored(manifest)).host == (cpu_milli, memory_mib)
    for less, reason in ((0, ""), (1, "1 node: too little cpu")):
        node = NODES[0] | {"cpu": f"{cpu_milli - less}m", "memory": f"{memory_mib}Mi"}
        (found,) = Planning(tmp_path, [node])(manifest)
        assert (found["reason"], found["warnings"]) == (reason, [])


@pytest.mark.parametrize(
    ("asked", "reason", "counted"), [(1, "", 4000), (8, "Deferred", 8000), (8, "Infeasible", 4000)]
)
def test_a_pod_that_is_being_resized_counts_as_in_the_scheduler(asked, reason, counted):
    running = stored(pod(gpumem=1000))
    running["spec"]["containers"][0]["resources"]["requests"]["cpu"] = str(asked)
    running["status"] = {
        "containerStatuses": [{"name": "main", **resources(requests={"cpu": "4"})}],
        "conditions": [{"type": "PodResizePending", "status": "True", "reason": reason}],
    }
    assert live_pod(running).host.cpu_milli == counted
