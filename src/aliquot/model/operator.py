"""The GPU Operator's node labels, as of its release 26.7."""

from collections.abc import Mapping

GPU_PRESENT = "nvidia.com/gpu.present"
DEPLOY_PLUGIN = "nvidia.com/gpu.deploy.device-plugin"
POOL_OWNER = "nvidia.com/gpu-operator.driver.owner"
SKIP_UPGRADE = "nvidia.com/gpu-driver-upgrade.skip"

UPGRADE_STATE = "nvidia.com/gpu-driver-upgrade-state"
UPGRADE_REQUIRED = "upgrade-required"
UPGRADE_DONE = "upgrade-done"
UPGRADE_FAILED = "upgrade-failed"
_POD_RESTART_REQUIRED = "pod-restart-required"
MIG_STATE = "nvidia.com/mig.config.state"

# Releases before 26.7 have no label for clients, but every release pauses its validator.
_PAUSED_LABELS = ("nvidia.com/gpu.deploy.client", "nvidia.com/gpu.deploy.operator-validator")


def is_replacing_driver(labels: Mapping[str, str]) -> bool:
    """Whether the node's driver is about to be unloaded, which fails while anything has it open."""
    is_paused = any("paused-for-driver-upgrade" in labels.get(key, "") for key in _PAUSED_LABELS)
    return is_paused or labels.get(UPGRADE_STATE) == _POD_RESTART_REQUIRED


def why_to_let_go(labels: Mapping[str, str]) -> str:
    """Empty unless the driver must be left alone. A card's reset for MIG needs that too."""
    if is_replacing_driver(labels):
        return "the GPU Operator is replacing the driver"
    is_partitioning = labels.get(MIG_STATE) in ("pending", "rebooting")
    return "NVIDIA's MIG manager is changing the cards" if is_partitioning else ""
