"""How KubeRay and Kubeflow Trainer would count a slice's cards."""

import pytest

from aliquot.admission.frameworks import miscounted_cards
from aliquot.admission.policy import Namespace
from aliquot.model.config import Config
from tests.support.amounts import ray_cluster
from tests.support.builders import container, pod
from tests.support.planning import Planning, gpu_node


def trainer(kind, spec):
    return {"apiVersion": "trainer.kubeflow.org/v1alpha1", "kind": kind, "spec": spec}


def train_job(runtime="torch-distributed", settings=(), **limits):
    per_node = {"resourcesPerNode": container(**limits)["resources"], **dict(settings)}
    return trainer("TrainJob", {"runtimeRef": {"name": runtime}, "trainer": per_node})


def ray_cron_job(**limits):
    cluster = ray_cluster(**limits)
    spec = {"jobTemplate": {"rayClusterSpec": cluster["spec"]}}
    return cluster | {"kind": "RayCronJob", "spec": spec}


def runtime(**limits):
    job = {"template": {"spec": {"template": pod("p", container("node", **limits))}}}
    return trainer("ClusterTrainingRuntime", {"template": {"spec": {"replicatedJobs": [job]}}})


@pytest.mark.parametrize(
    ("manifest", "advice"),
    [
        (
            ray_cluster(memory="4Gi", gpus=2),
            'counts 0 GPUs here, and the pod gets 2; set num-gpus: "2"',
        ),
        (ray_cron_job(memory="4Gi"), "spec.jobTemplate.rayClusterSpec.headGroupSpec: KubeRay"),
        (ray_cluster(gpumem=3000), 'num-gpus: "1"'),
        (ray_cluster({"num-gpus": "1"}, memory="4Gi"), None),
        (ray_cluster(nvidia=2, gpumem=3000), None),
        (ray_cluster(nvidia=0.5), None),
        (ray_cluster(cpu=1), None),
        (ray_cluster(memory="a lot"), None),
        (ray_cluster() | {"spec": {"workerGroupSpecs": [7, {"template": []}]}}, None),
        (train_job(memory="4Gi"), "may count 4294967296 for 1"),
        (train_job(nvidia=2, gpumem=3000), "numProcPerNode: 2"),
        (train_job(thousandths=250), "may count 0 for 1"),
        (train_job(thousandths=250, gpus=2), None),
        (train_job(settings={"numProcPerNode": 1}, memory="4Gi"), None),
        (train_job("xgboost-distributed", {"numProcPerNode": 1}, memory="4Gi"), "thousandths"),
        (runtime(memory="4Gi"), "replicatedJobs[0]: Trainer"),
        (runtime(nvidia=1), None),
    ],
)
def test_a_wrong_count_is_warned_of_with_what_to_set(manifest, advice):
    warnings = miscounted_cards(manifest, Namespace("default", {}), Config())
    assert [advice in warning for warning in warnings] == [True] * bool(advice)


def test_plan_warns_too(tmp_path):
    (planned,) = Planning(tmp_path, [gpu_node()])(ray_cluster(memory="4Gi"))
    assert 'set num-gpus: "1"' in planned["warnings"][0]
