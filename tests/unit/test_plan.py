import json

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from aliquot.admission.policy import OPT_OUT_VARIABLES
from aliquot.model.errors import BadInputError
from aliquot.model.variables import BELIEVED_LIMIT, DRIVER_LIMIT, VISIBLE_DEVICES
from aliquot.tools.files.documents import parse_documents
from tests.support.builders import OPT_OUT, container, env, namespace, pod, workload
from tests.support.planning import Planning, gpu_node

CARD = [{"model": "T4", "memoryMiB": 16000}]
TAINT = {"key": "team", "value": "red", "effect": "NoSchedule"}
NODES = [
    {"name": "a", "gpus": CARD, "taints": [TAINT], "labels": {"generation": "3"}},
    {"name": "b", "gpus": CARD, "cpu": 2, "labels": {"generation": "4"}},
    {"name": "c", "gpus": CARD, "labels": {"generation": "5"}},
]


@pytest.fixture
def planned(tmp_path):
    return Planning(tmp_path, NODES)


def requiring(operator, *values):
    term = {"matchExpressions": [{"key": "generation", "operator": operator, "values": values}]}
    required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}
    return {"affinity": {"nodeAffinity": required}}


@pytest.mark.parametrize(
    ("spec", "node"),
    [
        ({}, "b"),
        ({"tolerations": [TAINT]}, "a"),
        ({"tolerations": [{"operator": "Exists"}]}, "a"),
        ({"tolerations": [TAINT | {"value": "blue"}]}, "b"),
        ({"nodeSelector": {"kubernetes.io/hostname": "c"}}, "c"),
        (requiring("Gt", "4"), "c"),
        (requiring("NotIn", "4"), "c"),
        (requiring("DoesNotExist"), None),
        ({"initContainers": [container("first", cpu=3)]}, "c"),
    ],
)
def test_the_schedulers_own_rules(planned, spec, node):
    assert planned(pod(memory="1Gi", spec=spec))[0]["node"] == node


def test_replicas_are_placed_in_order_until_there_is_no_room(planned):
    pods = planned(workload("Deployment", pod("web", memory="6Gi", cpu="1500m"), replicas=4))
    assert [(pod["name"], pod["node"]) for pod in pods] == [
        *(("web-0", "b"), ("web-1", "c"), ("web-2", "c"), ("web-3", None))
    ]
    assert pods[3]["reason"] == (
        "container main wants 6144 MiB; the most that is free on one card is 3712 MiB, on node c; "
        "1 node: untolerated taint team; 1 node: too little cpu"
    )


@pytest.mark.parametrize(
    ("kind", "spec", "count"),
    [
        ("DaemonSet", {}, 2),
        ("StatefulSet", {"replicas": 0}, 0),
        ("Job", {"parallelism": 5, "completions": 3}, 3),
        ("Job", {"suspend": True}, 0),
        ("CronJob", {"parallelism": 2}, 2),
    ],
)
def test_how_many_pods_a_workload_makes(planned, kind, spec, count):
    pods = planned(workload(kind, pod(nvidia=0.1), **spec))
    assert [pod["status"] for pod in pods] == ["placed"] * count


def test_a_daemon_set_gets_no_pod_where_only_our_toleration_would_let_it(tmp_path):
    tolerating = Planning(tmp_path, NODES, tolerations=[TAINT])
    pods = tolerating(workload("DaemonSet", pod(memory="1Gi")))
    assert [pod["node"] for pod in pods] == ["b", "c"]
    assert "makes no pod for a node with the taint team" in pods[0]["warnings"][0]


def test_json_objects_in_a_row_keep_their_lines():
    documents = parse_documents('{"a": {}}\n{"b": "}\\n{"}\n', "f")
    assert [(d.place(), d.value) for d in documents] == [("f:1", {"a": {}}), ("f:2", {"b": "}\n{"})]


def test_a_namespace_applies_to_the_pods_after_it(planned):
    early, late = (pod(name, container(extra=OPT_OUT, aliyun=3)) for name in ("early", "late"))
    refused, placed = planned(early, namespace("default", allow_unenforced="true"), late)
    assert (refused["status"], placed["slices"][0]["enforced"]) == ("refused", False)


@pytest.mark.parametrize(
    ("manifest", "warning"),
    [
        (pod("My Pod", nvidia=1), "Kubernetes refuses the name 'My Pod'"),
        (pod(memory=None), "gpu-memory has no value"),
        (pod(nvidia=0.5, metadata={"namespace": "kube-system"}), "Kubernetes refuses a fraction"),
        (pod(**{"nvida.com/gpu": 1}), "did you mean nvidia.com/gpu?"),
        (pod(**{"nvidia.com/gpu-mem": 1}), "is not served; did you mean nvidia.com/gpumem?"),
        (pod(metadata={"annotations": {"gpu-fracton": "0.5"}}), "did you mean gpu-fraction?"),
        (pod(metadata={"labels": {"gpu-fraction": "0.5"}}), "put it under metadata.annotations"),
        (pod(metadata={"annotations": {"aliyun.com/gpu-count": "2"}}), "under metadata.labels"),
        (
            workload("Job", pod())
            | {"metadata": {"name": "j", "annotations": {"gpu-memory": "9"}}},
            "gpu-memory is passed over here; put it under spec.template.metadata.annotations",
        ),
        (pod("p", container(extra={"limits": {"nvidia.com/gpu": 1}})), "put it under"),
        (pod(nvidia=1, spec={"topologySpreadConstraints": [{}]}), "does not model topology"),
    ],
)
def test_what_plan_passes_over_is_said(planned, manifest, warning):
    (said,) = planned(manifest)[0]["warnings"]
    assert warning in said


def paths_in(value, path=()):
    entries = (
        value.items()
        if isinstance(value, dict)
        else enumerate(value)
        if isinstance(value, list)
        else ()
    )
    for step, child in entries:
        yield (*path, step)
        yield from paths_in(child, (*path, step))


RICH = pod(
    "p",
    container(
        extra={"env": [{"name": "A", "value": "b"}], "ports": [{"hostPort": 1}]}, nvidia=0.5, cpu=1
    ),
    spec={"tolerations": [TAINT], "volumes": [{"name": "v"}], **requiring("In", "4")},
    metadata={"labels": {"a": "b"}, "annotations": {"c": "d"}},
)
ODD_VALUES = st.sampled_from([None, -1, 1.5, True, "", "text", [], [None], [1], {}, {"a": 1}])


@settings(max_examples=400, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.sampled_from([RICH, workload("CronJob", RICH, parallelism=1)]), st.data(), ODD_VALUES)
def test_any_wrong_field_gives_a_plan_or_a_message_with_its_line(planned, manifest, data, value):
    manifest = parent = json.loads(json.dumps(manifest))
    *way, last = data.draw(st.sampled_from(list(paths_in(manifest))))
    for step in way:
        parent = parent[step]
    parent[last] = value
    try:
        assert isinstance(planned(manifest), list)
    except BadInputError as error:
        assert str(error).startswith("f:1: ")


@pytest.mark.parametrize(
    ("limits", "models", "warning"),
    [
        (
            {"memory": "512Mi"},
            "",
            "512 MiB has no room for a CUDA context on H100 (one of the cards",
        ),
        ({"memory": "512Mi"}, "T4", ""),
        ({"memory": "640Mi"}, "", ""),
        ({"nvidia": 0.008}, "H100", ""),
        ({"nvidia": 0.007}, "H100", "512 MiB has no room for a CUDA context on H100"),
        (
            {"memory": "128Mi"},
            "T4",
            "128 MiB has no room for a CUDA context on T4, which needs 170",
        ),
    ],
)
def test_a_slice_too_small_for_a_card_that_it_may_get_is_warned_of(
    tmp_path, limits, models, warning
):
    planned = Planning(tmp_path, [gpu_node(), gpu_node("n2", 81559, "H100")])
    metadata = {"annotations": {"nvidia.com/use-gputype": models}}
    (found,) = planned(pod(metadata=metadata, **limits))
    assert [warning in each for each in found["warnings"]] == [True] * bool(warning)


def changed(extra=None, labels=None):
    return pod("p", container(extra=extra, aliyun=2), metadata={"labels": labels or {}})


@pytest.mark.parametrize(
    "second",
    [
        *(
            changed(env(**{name: "true"}))
            for name in (*OPT_OUT_VARIABLES, BELIEVED_LIMIT, DRIVER_LIMIT, VISIBLE_DEVICES)
        ),
        changed(labels={"aliyun.com/gpu-count": "2"}),
        changed(env(A=1)),
        *(
            changed({"resources": {"limits": {"aliyun.com/gpu-mem": 2, "cpu": n}}})
            for n in (3, "?")
        ),
        changed({"env": {}}),
        changed(labels={"a": 1}),
    ],
)
@pytest.mark.parametrize("kind", ["Pod", "CronJob"])
def test_an_object_is_not_judged_by_an_earlier_one_that_is_nearly_alike(planned, second, kind):
    def fate(*pods):
        objects = (each if kind == "Pod" else workload(kind, each) for each in pods)
        try:
            last = planned(*objects)[-1]
        except BadInputError:
            return "malformed"
        warnings = [each for each in last["warnings"] if "both are counted" not in each]
        return last["status"], last["node"], len(last["slices"]), warnings

    assert fate(changed(), second) == fate(second) != fate(changed())
