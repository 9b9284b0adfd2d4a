"""What this process can see of its container, the kernel and the driver's settings."""

import glob
import os
import re
import tomllib
from contextlib import suppress
from pathlib import Path

from aliquot.gpu.nvml import Driver
from aliquot.host.kernel_module import parameters_path, read_parameters
from aliquot.model.variables import VISIBLE_DEVICES
from aliquot.probes.audit.facts import Parameters, Sight, Surface
from aliquot.probes.audit.limits import OwnSlice

_DEVICE_NODES = ("dev/nvidia*", "dev/nvidia-caps*/*", "dev/dri/*")
# By their bits. The driver takes CAP_SYS_ADMIN for an administrator; the others reach around it.
_CAPABILITIES = {16: "CAP_SYS_MODULE", 17: "CAP_SYS_RAWIO", 21: "CAP_SYS_ADMIN"}
# The GPU Operator's, and that of the toolkit's packages.
_RUNTIME_CONFIGS = (
    "usr/local/nvidia/toolkit/.config/nvidia-container-runtime/config.toml",
    "etc/nvidia-container-runtime/config.toml",
)
_TRUSTS_PODS = "accept-nvidia-visible-devices-envvar-when-unprivileged"
_GVISOR_VERSION = re.compile("gvisor|#1 SMP Sun Jan 10 15:06:54 PST 2016")
_ROOT = Path("/")


def look_at_cards(driver: Driver, own: OwnSlice) -> Sight:
    """NVML opens each card's device node, and heeds neither the limiter nor CUDA's variables."""
    return Sight(
        reachable=tuple(
            (card.uuid, *(instance.uuid for instance in card.instances)) for card in driver.cards
        ),
        granted=tuple(gpu.uuid for gpu in own.grant if own.is_container),
        variable=os.environ.get(VISIBLE_DEVICES),
        trusting_config=trusting_config(),
    )


def trusting_config(root: Path = _ROOT) -> str:
    for path in (root / name for name in _RUNTIME_CONFIGS):
        with suppress(OSError, ValueError):
            config = tomllib.loads(path.read_text(encoding="utf-8-sig"))
            return str(path) if config.get(_TRUSTS_PODS, True) else ""
    return ""


def look_at_surface(is_tenant: bool, root: Path = _ROOT) -> Surface:
    status = dict(re.findall(r"(?m)^(\w+):\s*(\w+)$", _text(root / "proc/self/status")))
    paths = (path for pattern in _DEVICE_NODES for path in glob.glob(pattern, root_dir=root))
    bits = int(status.get("CapPrm", "0"), 16)
    held = tuple(name for bit, name in _CAPABILITIES.items() if bits >> bit & 1)
    return Surface(
        is_tenant=is_tenant,
        user=os.geteuid(),
        device_nodes=tuple(sorted(f"/{path}" for path in paths if _can_open(root / path))),
        capabilities=held if "CapPrm" in status else None,
        seccomp=int(status["Seccomp"]) if "Seccomp" in status else None,
        sandbox="gVisor" if _GVISOR_VERSION.search(_text(root / "proc/version")) else "",
    )


def look_at_parameters() -> Parameters:
    path = str(parameters_path())
    try:
        return Parameters(path, read_parameters())
    except OSError as error:
        return Parameters(path, {}, f"{path} cannot be read: {error.strerror}")


def _can_open(path: Path) -> bool:
    """The kernel's answer also follows the cgroup's rules for devices."""
    return path.is_char_device() and os.access(path, os.R_OK)


def _text(path: Path) -> str:
    with suppress(OSError):
        return path.read_text(errors="replace")
    return ""
