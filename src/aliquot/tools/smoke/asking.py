"""What the smoke pod asks for, and where, so that whoever serves its node also serves it."""

from typing import NamedTuple

from aliquot.kube.client import Object
from aliquot.kube.metadata import labels_of, name_of
from aliquot.kube.nodes import KubeNode
from aliquot.model import keys, names
from aliquot.model.config import Config
from aliquot.model.errors import UnavailableError

SLICE_MIB = 1024
_NOBODY = 65534
RESTRICTED_CONTEXT = {
    "runAsNonRoot": True,
    "runAsUser": _NOBODY,
    "runAsGroup": _NOBODY,
    "seccompProfile": {"type": "RuntimeDefault"},
}


class Asking(NamedTuple):
    limits: dict[str, int | str]
    is_ours: bool
    wants_mig: bool = False

    @property
    def limit_mib(self) -> int:
        """0 where aliquot sets none."""
        return SLICE_MIB if self.is_ours and not self.wants_mig else 0


def asking_on(node: KubeNode) -> Asking:
    inventory = node.inventory
    if inventory and node.has_seats and not inventory.withheld:
        on_offer = [gpu for gpu in inventory.gpus if not gpu.withheld]
        if on_offer:
            return Asking(
                {keys.MEMORY: f"{SLICE_MIB}Mi"}, True, all(g.in_mig_mode for g in on_offer)
            )
    if nvidias := [key for key in node.from_other_plugins if keys.is_offer(key)]:
        return Asking({nvidias[0]: 1}, False)
    reasons = [inventory.withheld, *(g.withheld for g in inventory.gpus)] if inventory else []
    why = next(filter(None, reasons), "neither aliquot's plugin nor NVIDIA's is serving")
    raise UnavailableError(f"the node offers no GPU: {why}")


def namespace_for(asking: Asking, wanted: Object, config: Config | None, own: str) -> str:
    """`wanted` unless the wrong one would serve a pod there. `config` is None without aliquot."""
    name, labels = name_of(wanted), labels_of(wanted)
    if config is None:
        return name
    if name in config.exempt_namespaces:
        return "default" if asking.is_ours else name
    is_managed = config.scope == "all" or labels.get(names.MANAGED_LABEL) == "true"
    return own if is_managed and not asking.is_ours and config.nvidia_gpu != "ignore" else name


def lock_down(pod: Object, wants_mig: bool = False) -> None:
    """To the `restricted` Pod Security level, and a read-only root besides."""
    spec = pod["spec"]
    spec["securityContext"] = RESTRICTED_CONTEXT
    (container,) = spec["containers"]
    container["securityContext"]["readOnlyRootFilesystem"] = True
    # Many run at once, so none may take all that a quota has left.
    limits = {"cpu": "1", "memory": "1Gi", **container["resources"]["limits"]}
    container["resources"] = {"limits": limits, "requests": {"cpu": "10m", "memory": "64Mi"}}
    suit_to_sharing(pod, wants_mig)


def suit_to_sharing(pod: Object, wants_mig: bool) -> None:
    """With a /dev/shm of its own, a pod could not join a card's MPS daemon."""
    spec = pod["spec"]
    (container,) = spec["containers"]
    for holder, key in ((spec, "volumes"), (container, "volumeMounts")):
        holder[key] = [entry for entry in holder[key] if entry["name"] != "shm"]
    if wants_mig:
        pod["metadata"]["annotations"] = {"nvidia.com/vgpu-mode": "mig"}
