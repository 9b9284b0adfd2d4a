"""The limits on a pod's size."""

import copy

import pytest
from msgspec import structs

from aliquot.admission import choice
from aliquot.admission.admit import admit_pod_update
from aliquot.model.assignment import Assignment, Slice
from aliquot.model.bounds import MOST_ANNOTATION_BYTES, SAFE_ANNOTATION_BYTES, why_too_large
from aliquot.model.codec import encode
from aliquot.model.config import Config
from aliquot.model.errors import RefusedError
from aliquot.model.names import ASSIGNMENT_ANNOTATION, REQUEST_ANNOTATION, RETRY_ANNOTATION
from tests.support.builders import admitted, container, pod, request, uuid, workload
from tests.support.planning import Planning, gpu_node


def many(count, prefix="c", **limits):
    return [container(f"{prefix}{n}", **(limits or {"memory": "128Mi"})) for n in range(count)]


def annotated_pod(key, text, *containers):
    return pod("tenant", *containers, memory="1Gi", metadata={"annotations": {key: text}})


def listing(key):
    return lambda count: annotated_pod(key, ",".join(map(uuid, range(count))))


LIMITS = {
    "containers": (lambda n: pod("tenant", *many(n)), 128, "spec.containers[128]"),
    "init containers": (
        lambda n: pod(memory="1Gi", spec={"initContainers": many(n - 1, "i")}),
        128,
        "spec.containers[0]",
    ),
    "slices": (
        lambda n: pod("tenant", *many(31, gpus=16), *many(n - 31 * 16, "d")),
        512,
        "spec.containers",
    ),
    "models": (listing(choice.MODELS), 64, choice.MODELS),
    "not models": (listing(choice.NOT_MODELS), 64, choice.NOT_MODELS),
    "UUIDs": (listing(choice.UUIDS), 1024, choice.UUIDS),
    "not UUIDs": (listing(choice.NOT_UUIDS), 1024, choice.NOT_UUIDS),
    "a name": (lambda n: annotated_pod(choice.MODELS, "z" * n), 96, choice.MODELS),
}


@pytest.mark.parametrize("name", LIMITS)
def test_a_pod_is_admitted_at_each_limit_and_refused_past_it(name, tmp_path):
    make, most, place = LIMITS[name]
    assert why_too_large(admitted(make(most)).request) is None
    for manifest in (make(most + 1), workload("Deployment", make(most + 1))):
        with pytest.raises(RefusedError, match=f"at most {most} ") as refusal:
            admitted(manifest)
        assert place in str(refusal.value)
    (planned,) = Planning(tmp_path, [gpu_node()])(make(most + 1))
    assert planned["status"] == "refused" and f"at most {most} " in planned["reason"]


def test_containers_without_a_gpu_do_not_count():
    assert admitted(pod("tenant", *many(128), *many(500, "plain", cpu=1))).request


def size(annotations):
    return sum(len((key + text).encode()) for key, text in annotations.items())


def fullest(containers, letter):
    """The pod with the longest annotation that is admitted."""
    low, high = 0, MOST_ANNOTATION_BYTES
    while low < high:
        middle = (low + high + 1) // 2
        try:
            admitted(annotated_pod("notes", letter * middle, *containers))
            low = middle
        except RefusedError as error:
            assert "metadata.annotations" in str(error) and "shorten them by" in str(error)
            high = middle - 1
    return admitted(annotated_pod("notes", letter * low, *containers))


@pytest.mark.parametrize(
    ("containers", "letter", "least"),
    [
        (many(1), "x", MOST_ANNOTATION_BYTES - 1024),
        (many(1), "é", MOST_ANNOTATION_BYTES - 1024),
        (many(128, "c" * 60, memory="1Gi", compute=1, gpus=4), "x", SAFE_ANNOTATION_BYTES),
    ],
    ids=["one slice", "two bytes a letter", "the largest pod"],
)
def test_the_fullest_pod_has_room_for_its_assignment(containers, letter, least):
    admission = fullest(containers, letter)
    annotations = admission.object["metadata"]["annotations"]
    assert size(annotations) >= least
    assert admitted(admission.object, first_look=False).object == admission.object
    details = {"uuid": "u" * 96, "memory_mib": 999999, "card_mib": 999999, "compute_percent": 100}
    slices = [
        Slice(container=wanted.name, role="sidecar", enforced=False, mps=True, **details)
        for wanted in admission.request.containers
        for _ in range(wanted.ask.gpus)
    ]
    given = encode(Assignment(slices=tuple(slices), trust_domain="d" * 63))
    ours = {ASSIGNMENT_ANNOTATION: given, RETRY_ANNOTATION: "1798707672.123"}
    assert size(annotations | ours) <= MOST_ANNOTATION_BYTES


def test_only_a_waiting_pod_is_kept_from_growing_into_that_room():
    def update(old, notes):
        new = copy.deepcopy(old)
        new["metadata"]["annotations"]["notes"] = notes
        return admit_pod_update(new, old, Config())

    old = fullest(many(1), "x").object
    annotations = old["metadata"]["annotations"]
    with pytest.raises(RefusedError, match="shorten them by 1 bytes"):
        update(old, annotations["notes"] + "x")
    annotations["notes"] += "x" * 100
    assert update(old, annotations["notes"][1:]).request
    annotations[ASSIGNMENT_ANNOTATION] = "{}"
    assert update(old, annotations["notes"] + "x").request


def test_a_pod_that_was_admitted_past_the_limits_can_be_applied_again():
    (one,) = request(memory="128Mi").containers
    wanted = tuple(structs.replace(one, name=f"c{n}") for n in range(200))
    earlier = structs.replace(request(memory="128Mi"), containers=wanted)
    manifest = annotated_pod(choice.MODELS, ",".join("z" * 100), *many(200))
    manifest["metadata"]["annotations"][REQUEST_ANNOTATION] = encode(earlier)
    stored = admit_pod_update(manifest, manifest, Config()).object
    assert admit_pod_update(manifest, stored, Config()).object == stored
    assert "at most 128 containers" in why_too_large(earlier)
