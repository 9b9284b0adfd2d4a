"""`plan` on files as people have them, and on what the real kubectl and Helm make."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest
import yaml

from tests.support import downloads
from tests.support.builders import pod, workload
from tests.support.commands import aliquot, assert_one_message

SAMPLES = Path(__file__).with_name("manifests")
A30 = SAMPLES / "kustomize/cluster.yaml"


@pytest.fixture(scope="module")
def with_kubectl():
    return {"PATH": f"{downloads.kubernetes() / 'bin'}{os.pathsep}{os.environ['PATH']}"}


def planned(*files, cluster=A30, **options):
    result = aliquot("plan", *files, "--cluster", cluster, "-ojson", **options)
    assert result.returncode in (0, 1), result.stderr
    report = json.loads(result.stdout)
    fates = [
        (each["node"], *(piece["memoryMiB"] for piece in each["slices"]))
        if each["node"]
        else each["status"]
        for each in report["pods"]
    ]
    return result.returncode, fates, report


@pytest.mark.parametrize(
    ("sample", "status", "fates", "said"),
    [
        ("custom-resources/service.yaml", 1, ["pending"] * 2, "wants 40000 MiB"),
        ("custom-resources/workflow.yaml", 1, ["pending"], "wants 4 nvidia.com/gpu"),
        ("export/all.yaml", 0, [("gpu-1", 8000)] * 2, "passes over 3 objects"),
        ("annotations/pods.yaml", 0, [("gpu-1", 6144), "ignored"], "did you mean gpu-memory?"),
        ("hami-policy/pod.yaml", 0, [("gpu-1", 4000, 4000)], ""),
        ("hami-scheduler/app.yaml", 0, [("gpu-1", 9000)] * 2, "hami-scheduler is replaced"),
        ("helm/rendered.yaml", 0, [("gpu-1", 6016)], ""),
        ("kustomize/app", 1, [("gpu-1", 4096)] * 5 + ["pending"] * 3, '"speech"'),
        ("model-name/app.yaml", 1, [("small", 60000), "pending"], ""),
        ("pod-level-resources/pods.yaml", 1, ["pending"] * 2, "too little cpu"),
        ("queued-job/job.yaml", 1, ["pending"], "waiting will not help"),
    ],
)
def test_each_sample_gives_its_right_result(with_kubectl, sample, status, fates, said):
    cluster = (SAMPLES / sample).with_name("cluster.yaml")
    *found, report = planned(SAMPLES / sample, cluster=cluster, env=with_kubectl)
    assert found == [status, fates]
    assert said in json.dumps(report) and report["notPlanned"] == []


@pytest.mark.parametrize(
    ("sample", "message"),
    [
        (
            "replicas-as-mib/pod.yaml",
            "drop this sharing config, and have pods ask for aliquot.dev/",
        ),
        ("json-comment/pod.json", "pod.json:2: JSON has no // comments"),
    ],
)
def test_a_rejection_names_its_cause(sample, message):
    file = SAMPLES / sample
    assert_one_message(aliquot("plan", file, "--cluster", file.with_name("cluster.yaml")), message)


@pytest.mark.parametrize("name", ["kustomization.yaml", "kustomization.yml", "Kustomization"])
def test_an_overlay_is_planned_with_its_base_and_its_patch(with_kubectl, tmp_path, name):
    shutil.copytree(SAMPLES / "kustomize/app", tmp_path / "base")
    (overlay := tmp_path / "my prod").mkdir()
    patch = workload("Deployment", pod("asr", memory="10Gi"), replicas=3)
    (overlay / "larger.yaml").write_text(yaml.safe_dump(patch))
    (overlay / name).write_text(
        "resources: [../base]\npatches: [{path: larger.yaml, target: {name: asr}}]\n"
    )
    for files in ([overlay], [overlay / name], sorted(overlay.iterdir())):
        assert planned(*files, env=with_kubectl)[1] == [("gpu-1", 10240)] * 2 + ["pending"]


def test_a_kustomization_that_cannot_be_built_says_why(with_kubectl, tmp_path):
    arguments = "plan", tmp_path, "--cluster", A30
    (tmp_path / "kustomization.yaml").write_text("resources: [gone.yaml]\n")
    assert_one_message(aliquot(*arguments, env=with_kubectl), "kubectl kustomize", "gone.yaml")
    assert_one_message(
        aliquot(*arguments, env={"PATH": str(tmp_path)}), "kubectl, which builds it, is not on the"
    )
    for text in ("resources: [a.yaml]", (SAMPLES / "kustomize/app/kustomization.yaml").read_text()):
        piped = aliquot("plan", "-", "--cluster", A30, input=text)
        assert_one_message(piped, "this is a kustomization", "kubectl kustomize FOLDER")


def test_a_chart_is_planned_as_helm_installs_it(tmp_path):
    def hook(name, when):
        return pod(name, nvidia=1, metadata={"annotations": {"helm.sh/hook": when}})

    web = yaml.safe_dump(workload("Deployment", pod("web", memory="20Gi")))
    templates = {
        "web": web.replace("        app: web\n", "        app: old\n        app: web\n"),
        "fetch": yaml.safe_dump(hook("fetch", "pre-install,pre-upgrade")),
        "check": yaml.safe_dump(hook("check", "test")),
    }
    (tmp_path / "templates").mkdir()
    (tmp_path / "Chart.yaml").write_text("apiVersion: v2\nname: chat\nversion: 1.0.0\n")
    for name, text in templates.items():
        (tmp_path / f"templates/{name}.yaml").write_text(text)
    rendered = subprocess.check_output([downloads.helm(), "template", tmp_path], text=True)
    status, fates, report = planned("-", input=rendered)
    assert (status, fates) == (0, [("gpu-1", 24258), ("gpu-1", 20480)])
    assert [(each["name"], "hook for test" in each["reason"]) for each in report["notPlanned"]] == [
        ("check", True)
    ]
    assert ["the last one counts" in note for note in report["notes"]] == [True]
    assert_one_message(aliquot("plan", tmp_path, "--cluster", A30), "helm template")


@pytest.mark.parametrize(("gpus", "status"), [(1, 0), (4, 1)])
def test_the_text_names_what_is_not_planned(gpus, status):
    notebook = {"apiVersion": "kubeflow.org/v1", "kind": "Notebook", "metadata": {"name": "lab"}}
    notebook["spec"] = {"template": {"spec": pod(nvidia=gpus)["spec"]}}
    result = aliquot("plan", "-", "--cluster", A30, input=json.dumps(notebook))
    assert result.returncode == status
    assert result.stdout.startswith(
        "not planned: Notebook default/lab: standard input:1: it asks for nvidia.com/gpu, but"
    )
    assert ("cannot run: Notebook" in result.stdout) == bool(status)
    assert result.stdout.endswith("\n1 not planned\n")
