"""What `doctor --leaving` lists while aliquot is installed."""

import json
import shlex

import pytest

from aliquot.model.config import Config
from aliquot.tools.doctor.leaving.reading import Holdings
from aliquot.tools.doctor.leaving.report import leaving_report
from aliquot.tools.doctor.leaving.successors import SUCCESSORS
from tests.support.builders import KEYS, admitted, annotated, container, pod, quota, workload

LABELLED = Config(scope="labelled")
MANAGED = {"shop": {"aliquot.dev/managed": "true"}}
OWNER = {"ownerReferences": [{"kind": "Notebook", "name": "lab", "controller": True}]}


def in_shop(manifest, status=(), **metadata):
    metadata = manifest["metadata"] | {"namespace": "shop", "uid": "1", **metadata}
    return manifest | {"metadata": metadata, "status": dict(status)}


def placed(phase="Running"):
    ours = admitted(pod("web-1", memory="1Gi")).object
    return in_shop(ours | {"spec": ours["spec"] | {"nodeName": "n1"}}, {"phase": phase})


def listed(config=LABELLED, to="nvidia", **held):
    report = leaving_report(Holdings(config, **held), SUCCESSORS[to])
    found = {check.id: check for check in report.checks if check.status != "pass"}
    assert report.exit_status == bool(found) and all(check.fix for check in found.values())
    return found


def test_the_namespace_comes_before_its_templates_and_they_before_their_pods():
    web = in_shop(workload("Deployment", pod("web", gpumem=3000)))
    found = listed(namespaces=MANAGED, workloads=[web], pods=[placed()])
    assert list(found) == ["namespace/shop", "deployment/shop/web", "pod/shop/web-1"]
    assert list(listed(Config(scope="all"))) == ["namespace/*"]


def test_a_vendors_form_out_of_scope_is_ours_only_beside_our_pods():
    web = in_shop(workload("Deployment", pod("web", gpumem=3000)))
    assert listed(workloads=[web]) == {}
    assert "deployment/shop/web" in listed(workloads=[web], pods=[placed()])


@pytest.mark.parametrize(
    ("limits", "changes"),
    [
        ({"nvidia": 1000250}, {"nvidia.com/gpu": "1"}),
        ({"gpus": 2}, {"aliquot.dev/gpus": None, "nvidia.com/gpu": "2"}),
        ({"memory": "1"}, {"aliquot.dev/gpu-memory": None, "nvidia.com/gpu": "1"}),
    ],
    ids=["stored fraction", "native", "one that would be refused"],
)
def test_the_patch_asks_for_whole_gpus_in_any_namespace(limits, changes):
    (check,) = listed(workloads=[in_shop(workload("Deployment", pod("web", **limits)))]).values()
    patch = json.loads(shlex.split(check.fix.splitlines()[-1])[-1])
    main = {"name": "main", "resources": {"limits": changes}}
    assert patch == {"spec": {"template": {"spec": {"containers": [main]}}}}


def test_what_an_operator_makes_is_changed_at_its_source():
    made = in_shop(workload("StatefulSet", pod("lab", memory="1Gi")), **OWNER)
    assert listed(workloads=[made])["statefulset/shop/lab"].fix.startswith("change Notebook lab")


def test_what_is_over_is_not_listed():
    done = {"conditions": [{"type": "Complete", "status": "True"}]}
    job = in_shop(workload("Job", pod("once", memory="1Gi")), done)
    assert listed(workloads=[job], pods=[placed("Succeeded")]) == {}


def under(scheduler):
    return {"spec": {"schedulerName": scheduler}}


def leave(template, to):
    """The check of a Deployment with that template, or None."""
    held = {"namespaces": MANAGED, "workloads": [in_shop(workload("Deployment", template))]}
    return listed(to=to, **held).get("deployment/shop/tenant")


def patched(original, patch):
    if isinstance(patch, list):
        by_name = {each["name"]: each for each in patch}
        return [patched(each, by_name.get(each["name"], {})) for each in original]
    if not isinstance(patch, dict):
        return patch
    both = {**original, **{key: patched(original.get(key, {}), v) for key, v in patch.items()}}
    return {key: value for key, value in both.items() if value is not None}


HALF = {"metadata": annotated(gpu_fraction="0.5")}
OWN = {"metadata": annotated(**{"nvidia.com/container.main.gpu-memory.request": "1Gi"})}


@pytest.mark.parametrize(
    ("to", "template"),
    [
        ("hami", pod(nvidia=2, gpumem="3k", gpucores=30)),
        ("hami", pod(gpumem_percent=50, **{"nvidia.com/priority": 1}, **under("hami-scheduler"))),
        ("hami", pod(**{"nvidia.com/mig-1g.10gb": 1})),
        ("kai", pod(**HALF, **under("kai-scheduler"))),
        ("kai", pod(**OWN, **under("kai-scheduler"))),
        ("volcano", pod(vgpus=1, vgpu_memory=3000, vgpu_cores=30, **under("volcano"))),
        ("nvidia", pod(shared=2)),
        *((to, pod(nvidia=1)) for to in SUCCESSORS),
    ],
)
def test_what_the_successor_serves_is_kept(to, template):
    assert leave(template, to) is None


@pytest.mark.parametrize(
    ("to", "template", "limits", "marks", "scheduler"),
    [
        (
            "hami",
            pod(memory="4Gi", compute=30),
            {"nvidia": 1, "gpumem": 4096, "gpucores": 30},
            {},
            None,
        ),
        ("hami", pod(gpumem="4Gi"), {"nvidia": 1, "gpumem": 4096}, {}, None),
        ("hami", pod(nvidia=1000125), {"nvidia": 1, "gpumem_percent": 13}, {}, None),
        (
            "hami",
            pod(**HALF, **under("kai-scheduler")),
            {"nvidia": 1, "gpumem_percent": 50},
            {},
            None,
        ),
        ("hami", pod(**OWN), {"nvidia": 1, "gpumem": 1024}, {}, None),
        ("hami", pod(gpus=2, **under("aliquot")), {"nvidia": 2}, {}, None),
        ("hami", pod(gpumem=3000, **under("volcano")), {"gpumem": 3000}, {}, None),
        ("kai", pod(**HALF), {}, {"gpu-fraction": "0.5"}, "kai-scheduler"),
        ("kai", pod(nvidia=1000250), {}, {"gpu-fraction": "0.25"}, "kai-scheduler"),
        (
            "kai",
            pod("tenant", container("log"), container(nvidia=2, gpumem=3000)),
            {},
            {
                "gpu-memory": "3000",
                "gpu-fraction-num-devices": "2",
                "gpu-fraction-container-name": "main",
            },
            "kai-scheduler",
        ),
        ("kai", pod(gpus=2, **under("aliquot")), {"nvidia": 2}, {}, None),
        ("volcano", pod(aliyun=3), {"vgpus": 1, "vgpu_memory": 3072}, {}, "volcano"),
        ("volcano", pod(vgpu_memory=3000), {"vgpus": 1, "vgpu_memory": 3000}, {}, "volcano"),
        ("volcano", pod(gpus=2), {"vgpus": 2}, {}, "volcano"),
        ("nvidia", pod(gpumem=3000, **under("hami-scheduler")), {"nvidia": 1}, {}, None),
        ("nvidia", pod(**OWN), {"nvidia": 1}, {}, None),
    ],
)
def test_any_other_form_is_put_in_its_words_once(to, template, limits, marks, scheduler):
    patch = json.loads(shlex.split(leave(template, to).fix.splitlines()[-1])[-1])
    after = patched(template, patch["spec"]["template"])
    found = after["spec"]["containers"][-1]["resources"]["limits"]
    assert {k: int(v) for k, v in found.items()} == {KEYS[k]: v for k, v in limits.items()}
    assert after["metadata"].get("annotations", {}) == marks
    assert after["spec"].get("schedulerName") == scheduler
    assert leave(after, to) is None


@pytest.mark.parametrize(
    ("to", "template", "words"),
    [
        ("hami", pod(shared=1), "no like of that"),
        ("hami", pod(nvidia=1000125), "rounded up to 13%"),
        ("kai", pod(memory="1Gi", compute=30), "loses its compute share"),
        ("kai", pod("tenant", container("a", memory="1Gi"), container(nvidia=1)), "no like of"),
        ("kai", pod("tenant", container("a"), container(nvidia=1), **HALF), "no like of that"),
        ("volcano", pod(spec={"initContainers": [container("a", vgpus=1)]}), "no like of that"),
        ("nvidia", pod(gpumem=3000), "(`--to hami` keeps it). It gets whole GPUs"),
    ],
)
def test_what_cannot_be_kept_is_said(to, template, words):
    assert words in leave(template, to).detail


def test_a_quota_on_hamis_keys_holds_only_under_hami():
    held = Holdings(LABELLED, quotas=[quota(**{"limits.nvidia.com/gpumem": 9000})])
    statuses = {to: leaving_report(held, each).checks[-1].status for to, each in SUCCESSORS.items()}
    assert statuses == {"hami": "pass", "kai": "warn", "volcano": "warn", "nvidia": "warn"}
