"""What Kueue would charge with our settings, against what the pods get."""

import json
import math
from collections import Counter
from copy import deepcopy

import pytest
import yaml

from aliquot.admission.elastic import refuse_bad_wish
from aliquot.model import keys, names
from aliquot.model.errors import RefusedError
from aliquot.model.podspec import Pod
from aliquot.model.quantity import MIB, parse_quantity
from aliquot.model.validation import convert
from tests.support.amounts import A30, EVERY_FORM, MIG, REPLICAS, admitted_on, queued
from tests.support.builders import annotated, container, inventory, pod, workload
from tests.support.commands import aliquot
from tests.support.control import Control

STARTED = {"kueue.x-k8s.io/podset": "main"}


@pytest.fixture(scope="module")
def charge():
    """Kueue's arithmetic: it adds the containers up, and then transforms each key."""
    printed = yaml.safe_load(aliquot("manifests", "--kueue", "--card-memory=24000Mi").stdout)
    rules = {rule["input"]: rule for rule in printed["resources"]["transformations"]}
    assert {rule["strategy"] for rule in rules.values()} == {"Replace"}

    def charge(template):
        view, result = convert(template, Pod), Counter()
        asked = {k: view.demand(k) for m in view.members() for k in m.container.resource_names}
        for key, amount in asked.items():
            rule = rules.get(key, {"outputs": {key: 1}})
            for output, price in rule.get("outputs", {}).items():
                result[output] += (
                    amount * asked.get(rule.get("multiplyBy"), 1) * parse_quantity(price)
                )
        return {key: math.ceil(amount) for key, amount in result.items() if amount}

    return charge


def admitted(manifest, cards=(A30,), old=None, kueue=True):
    return admitted_on(cards, manifest, old, kueue=kueue)


def pod_of(stored, cards=(A30,), **config):
    """Once Kueue has started it."""
    made = {"kind": "Pod", **deepcopy(stored["spec"]["template"])}
    made["metadata"]["labels"] |= STARTED
    return admitted(made, cards, **config)


def limits_in(stored):
    return stored["spec"]["template"]["spec"]["containers"][0]["resources"]["limits"]


@pytest.mark.parametrize("form", EVERY_FORM)
def test_a_job_of_any_form_is_charged_what_its_pod_gets(form, charge):
    manifest, totals = EVERY_FORM[form]
    stored = admitted(job := queued("Job", manifest)).object
    made = pod_of(stored)
    memory = MIB * (totals.get("memory") or 24 * totals["thousandths"])
    due = {keys.MEMORY: memory} | ({keys.COMPUTE: totals["compute"]} if "compute" in totals else {})
    assert charge(stored["spec"]["template"]) == charge(made.object) == due
    assert made.request.containers == admitted(manifest).request.containers
    assert "1000100" not in json.dumps(stored)

    assert admitted(stored).object == stored
    applied_again = deepcopy(stored)
    limits_in(applied_again).update(limits_in(job))
    assert admitted(applied_again, cards=(), old=stored).object == stored


@pytest.mark.parametrize("form", EVERY_FORM)
def test_a_stateful_set_is_charged_rightly_or_told_the_keys(form, charge):
    manifest, _ = EVERY_FORM[form]
    due = charge(admitted(manifest).object)
    if form not in ("native", "decimal", "native-pair", "thousandths"):
        with pytest.raises(RefusedError, match="Kueue would miscount") as refusal:
            admitted(queued("StatefulSet", manifest))
        named = refusal.value.problem.partition("give container main ")[2].partition(", and no")[0]
        manifest = pod(**dict(pair.split(": ") for pair in named.split(", ")))
    stored = admitted(queued("StatefulSet", manifest)).object
    assert charge(stored["spec"]["template"]) == pytest.approx(due, rel=0.001)


@pytest.mark.parametrize("kueue", [True, False])
def test_a_deployment_stays_as_written_since_its_pods_are_counted(kueue, charge):
    stored = admitted(queued("Deployment", pod(nvidia=0.25)), kueue=kueue).object
    made = {"kind": "Pod", **stored["spec"]["template"]}
    made["metadata"]["annotations"] = {"kueue.x-k8s.io/pod-suspending-parent": "deployment"}
    assert charge(admitted(made, kueue=kueue).object) == {keys.MEMORY: 6000 * MIB}


def test_a_cron_job_keeps_its_form_and_its_jobs_do_not(charge):
    cron = workload("CronJob", pod(nvidia=0.1))
    cron["spec"]["jobTemplate"]["metadata"] = queued("Job", pod())["metadata"]
    stored = admitted({"kind": "Job", **admitted(cron).object["spec"]["jobTemplate"]}).object
    assert limits_in(stored) == {keys.THOUSANDTHS: "100"} and "1000100" not in json.dumps(stored)


@pytest.mark.parametrize(
    ("at_first", "later", "key", "mib"),
    [
        ([REPLICAS], [REPLICAS], keys.NVIDIA_GPU, 6000),
        ([MIG], [MIG], MIG.offer.resource, 12000),
        ([], [REPLICAS], keys.NVIDIA_GPU, 24000),
    ],
)
def test_a_replica_or_an_instance_costs_the_most_that_it_can_be(at_first, later, key, mib, charge):
    stored = admitted(queued("Job", pod(**{key: 1})), at_first).object
    assert charge(stored["spec"]["template"]) == {keys.MEMORY: mib * MIB}
    assert pod_of(stored, later).request.containers[0].ask.offer == key


def test_a_pod_gets_only_what_was_paid_for_whatever_the_annotation_says():
    stored = admitted(queued("Job", pod(nvidia=1)), [REPLICAS]).object
    assert str(pod_of(stored, [A30]).request.containers[0].ask) == "6000 MiB"
    for text in ('{"version":1,"containers":{"main":{"nvidia.com/gpumem":"9000"}}}', "[", "{}"):
        marks = annotated(**{names.WRITTEN_ANNOTATION: text})
        assert (
            admitted(pod(memory="1Gi", metadata=marks)).request.containers[0].ask.memory_mib == 1024
        )


@pytest.mark.parametrize(
    ("containers", "mib"),
    [
        ([container("a", gpumem=1000, nvidia=1), container("b", nvidia=0.5)], 13000),
        ([container("a", memory="1Gi", gpus=1), container("b", memory="1Gi", gpus=1)], 2048),
        ([container("a", memory="1Gi"), container("b", gpus=0)], 1024),
    ],
)
def test_several_containers_add_up(containers, mib, charge):
    stored = admitted(queued("Job", pod("p", *containers))).object
    assert charge(stored["spec"]["template"]) == {keys.MEMORY: mib * MIB}
    assert charge(pod_of(stored).object) == {keys.MEMORY: mib * MIB}


def test_several_cards_beside_another_gpu_container_cannot_be_counted():
    both = pod("p", container("a", memory="4Gi", gpus=2), container("b", memory="2Gi"))
    with pytest.raises(RefusedError, match="give each container one card"):
        admitted(queued("Job", both))


@pytest.mark.parametrize(
    ("template", "fix"),
    [
        (pod(gpus=2), "thousandths: 1000, aliquot.dev/gpus: 2"),
        (pod(metadata=annotated(gpu_memory="2000")), "gpu-memory: 2000Mi"),
        (pod("p", container(memory="1Gi"), container("b", gpus=0)), "not even a 0"),
    ],
)
def test_no_pod_of_a_template_that_we_never_saw_queued_is_free(template, fix):
    with pytest.raises(RefusedError, match=fix):
        pod_of(workload("Job", template))


def test_such_a_pod_may_have_been_charged_under_a_vendors_key():
    assert pod_of(workload("Job", pod(nvidia=1))).request.queued


@pytest.mark.parametrize("kind", ["Job", "StatefulSet"])
def test_kueue_can_still_start_what_was_stored_without_these_rules(kind):
    old = admitted(written := queued(kind, pod(gpumem=3000)), kueue=False).object
    assert old == written
    started = deepcopy(old)
    started["spec"]["template"]["spec"]["nodeSelector"] = {"flavor": "a"}
    assert admitted(started, old=old).object == started
    assert pod_of(started).request


def test_a_queued_pod_does_not_grow():
    marks = annotated(**{names.GROW_TO_ANNOTATION: "8Gi"})
    admission = pod_of(workload("Job", pod(memory="1Gi", metadata=marks)))
    assert admission.request.grow_to_mib is None and "Kueue holds" in admission.warnings[0]


@pytest.mark.parametrize("is_from_the_release", [False, True])
def test_a_queued_pod_is_resized_only_within_what_was_admitted(is_from_the_release):
    marks = {"labels": {} if is_from_the_release else STARTED}
    made = admitted(pod(memory="4Gi", compute=20, metadata=marks)).object
    made["metadata"] |= {"uid": "tenant", "namespace": "default", "resourceVersion": "1"}
    assert Control({"n1": inventory(24000)}).schedule(made)
    old = made["metadata"]["annotations"]

    def wish(**size):
        text = json.dumps({"main": size})
        refuse_bad_wish(old | {names.RESIZE_ANNOTATION: text}, old, is_from_the_release)

    wish(memory="2Gi", compute=10)
    wish(memory="4Gi")
    for size in ({"memory": "4097Mi"}, {"memory": "1Gi", "compute": 21}):
        with pytest.raises(RefusedError, match="at most 4096 MiB and 20% compute: Kueue"):
            wish(**size)
