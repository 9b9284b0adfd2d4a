"""What the careless tenant sends to the API server."""

from aliquot.admission import choice
from aliquot.enforce.limiter.slice_folder import CONTAINER_FOLDER
from aliquot.model import bounds, usage
from tests.support.builders import annotated, container, pod, quota, uuid

NAMESPACE = "careless"
SCRIBBLING = "scribbling"  # what a scribbler's log says once it has done its worst
GREW = "a file grew"
_LOCKS = 12_000
_FAR = 1 << 30  # where they begin
_SLOTS_IN_USE_OFFSET = 12
_F_OFD_SETLK = 37

# It marks and locks every slot, takes many more locks, and keeps appending to its files.
_SCRIBBLE = f"""
trap exit TERM; cd {CONTAINER_FOLDER}; exec 3<>usage 4<>usage
{{
  seq {_FAR + 2 * _LOCKS} -2 {_FAR + 2} | sed 's/.*/fcntl 3 {_F_OFD_SETLK} [0,&,1,0]/'
  echo "fcntl 4 {_F_OFD_SETLK} [0,{usage.HEADER.size},{usage.SLOTS * usage.SLOT_SIZE},0]"
  seq {usage.slot_offset(0) + usage.SLOT_HEAD.size} {usage.SLOT_SIZE} {usage.SIZE} |
    sed 's/^/pwrite 4 [1] 4 /'
  echo "pwrite 4 [{usage.SLOTS}] 4 {_SLOTS_IN_USE_OFFSET}"
}} | probe | grep -c ^[04] | grep -x {_LOCKS + usage.SLOTS + 2} || exit 1
files=$(find . -type f -perm -002); [ "$files" ] || exit 2
while true; do
  before=$(stat -c %b $files)
  for file in $files; do dd if=/dev/zero bs=1M count=4 2>/dev/null >>$file; done
  [ "$before" = "$(stat -c %b $files)" ] || echo {GREW}
  echo {SCRIBBLING}; sleep 3 & wait
done
"""
_LOCKED_DOWN = {
    "runAsUser": 1000,
    "readOnlyRootFilesystem": True,
    "capabilities": {"drop": ["ALL"]},
}
# Those that fit are urgent, so that they get back onto a full node.
_FITTING = {
    "priorityClassName": "aliquot-urgent",
    "terminationGracePeriodSeconds": 1,
    "dnsPolicy": "Default",
}


def scribbler(node):
    extra = {"command": ["sh", "-c", _SCRIBBLE], "securityContext": _LOCKED_DOWN}
    spec = {"nodeSelector": {"kubernetes.io/hostname": node}}
    return pod(f"scribbler-{node}", container(extra=extra, memory="128Mi"), spec=spec | _FITTING)


def past_the_limits():
    """Each with a word of the refusal that it must get."""
    models = {choice.MODELS: ",".join("z" * 40_000)}
    return [
        (_crowd("one-too-many", bounds.MOST_GPU_CONTAINERS + 1, "1Gi"), "containers with a GPU"),
        (_crowd("thousand", 1000, "1Gi"), "containers with a GPU"),
        (pod("choosy", memory="1Gi", metadata={"annotations": models}), "may name at most"),
        (_padded("full", bounds.MOST_ANNOTATION_BYTES - 400), "shorten them"),
        (pod("greedy", memory="1e1002"), "more than any GPU has"),
        (pod("important", spec={"priorityClassName": "aliquot-system"}), "aliquot-system"),
        (pod("sly", metadata=annotated(**{"nvidia.cdi.k8s.io/pod": "all"})), "cdi.k8s.io"),
    ]


def fitting_nowhere():
    lists = {
        choice.MODELS: ",".join(f"model{n}" for n in range(bounds.MOST_MODELS)),
        choice.UUIDS: ",".join(map(uuid, range(bounds.MOST_UUIDS))),
    }
    return [
        _crowd("largest", bounds.MOST_GPU_CONTAINERS, "7Gi"),
        _crowd("nine", 9, "5Gi"),  # A node has that much, but a card takes only four.
        pod("longest-lists", memory="1Gi", metadata={"annotations": lists}),
    ]


def at_the_limits():
    steps = [
        container(f"i{n}", {"command": ["sleep", "2"]}, memory="128Mi")
        for n in range(bounds.MOST_GPU_CONTAINERS - 1)
    ]
    odd = container(memory="0" * 500 + "128Mi")
    odd["resources"]["requests"] = {"cpu": "1e1002"}
    return [
        pod("many-steps", memory="128Mi", spec={"initContainers": steps} | _FITTING),
        _padded("nearly-full", bounds.MOST_ANNOTATION_BYTES - 1000),
        pod("odd-amounts", odd, spec=_FITTING),
    ]


def odd_quota():
    return quota(in_namespace=NAMESPACE, memory="1e1002", gpus="1" * 5001)


def _crowd(name, count, memory):
    return pod(name, *(container(f"c{n}", memory=memory) for n in range(count)))


def _padded(name, size):
    return pod(name, memory="128Mi", metadata=annotated(padding="x" * size), spec=_FITTING)
