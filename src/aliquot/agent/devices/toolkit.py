"""Makes the base CDI spec with NVIDIA's toolkit. No spec found on a node can be relied on."""

import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from aliquot.agent.devices.cdi import BaseSpec, Edits, read_base_spec
from aliquot.agent.devices.driver_root import DriverRoot
from aliquot.agent.devices.host_files import install_by_content
from aliquot.model.errors import UnavailableError

TIMEOUT_SECONDS = 120
# Debian links to its programs through /etc/alternatives, which leads nowhere under another root.
DEBIAN_PROGRAMS = "/usr/lib/nvidia/current"
_FIRST_CONTAINERD_WITH_GROUPS = (1, 7, 16)


class _Mode(NamedTuple):
    name: str
    flag: str  # in NVIDIA's device-plugin config
    nodes: str
    sign: str  # without that flag, the node of the module for which the Operator turns it on


MODES = (
    _Mode("gdrcopy", "gdrcopyEnabled", "dev/gdrdrv", "dev/gdrdrv"),
    _Mode("gds", "gdsEnabled", "dev/nvidia-fs*", "dev/nvidia-fs*"),
    _Mode("mofed", "mofedEnabled", "dev/infiniband/uverbs*", "dev/nvidia-fs*"),
)


class Order(NamedTuple):
    root: DriverRoot
    device_root: Path
    only: Sequence[str] = ()  # UUIDs; without any, every card and instance
    plugin_flags: Mapping[str, object] = {}


class Toolkit(NamedTuple):
    state_folder: Path
    runtime: str = ""  # as the node names it, such as containerd://1.7.13

    def generate(self, order: Order) -> BaseSpec:
        """The container runtime runs the hook and makes the mounts, so paths must be the host's."""
        devices = (f"--device-id={uuid}" for uuid in order.only)
        spec = self._generate("nvml", order.root, order.device_root, *devices)
        for mode, device_root in _further_modes(order):
            spec = spec.with_all_of(self._generate(mode, order.root, device_root))
        for edits in spec.all_edits:
            _move_to_host(edits, order.root)
        return spec

    def _generate(self, mode: str, root: DriverRoot, device_root: Path, *flags: str) -> BaseSpec:
        toolkit = _program("nvidia-ctk")
        hook = install_by_content(Path(_program("nvidia-cdi-hook")), self.state_folder)
        if self._lacks_groups:
            flags += ("--feature-flag=no-additional-gids-for-device-nodes",)
        with tempfile.TemporaryDirectory() as folder:
            output = Path(folder, "generated.json")
            _run(
                *(toolkit, "cdi", "generate", f"--mode={mode}", "--device-name-strategy=uuid"),
                *(f"--driver-root={root.path}", f"--dev-root={device_root}", *flags),
                *(f"--nvidia-cdi-hook-path={hook}", f"--output={output}"),
            )
            return read_base_spec(output)

    @property
    def _lacks_groups(self) -> bool:
        """A device node's group makes the spec 0.7.0, which such a runtime refuses whole."""
        name, _, version = self.runtime.partition("://")
        numbers = tuple(map(int, re.findall(r"[0-9]+", version)[:3]))
        return name == "containerd" and numbers < _FIRST_CONTAINERD_WITH_GROUPS


def _further_modes(order: Order) -> Iterator[tuple[str, Path]]:
    def roots_with(pattern: str) -> list[Path]:
        roots = (order.device_root, *order.root.device_roots)
        return [root for root in roots if any(root.glob(pattern))]

    for mode in MODES:
        flag = order.plugin_flags.get(mode.flag)
        if (roots_with(mode.sign) if flag is None else flag) and (roots := roots_with(mode.nodes)):
            yield mode.name, roots[0]


def _move_to_host(edits: Edits, root: DriverRoot) -> None:
    for node in edits.get("deviceNodes") or ():
        node["hostPath"] = root.to_host(node.get("hostPath") or node["path"])
    for mount in edits.get("mounts") or ():
        mount["hostPath"] = root.to_host(mount["hostPath"])
        folder, name = os.path.split(mount["containerPath"])
        if folder == DEBIAN_PROGRAMS:
            mount["containerPath"] = f"/usr/bin/{name}"


def _program(name: str) -> str:
    if path := shutil.which(name):
        return path
    raise UnavailableError(
        f"{name} is not on PATH; install the NVIDIA Container Toolkit, or pass --cdi-spec FILE"
    )


def _run(*command: str) -> None:
    path = {"PATH": f"{os.environ.get('PATH', os.defpath)}:{DEBIAN_PROGRAMS}"}
    try:
        subprocess.run(
            command, check=True, capture_output=True, timeout=TIMEOUT_SECONDS, env=os.environ | path
        )
    except (subprocess.CalledProcessError, subprocess.TimeoutExpired) as error:
        said = (error.stderr or b"").decode(errors="replace").strip().rpartition("\n")[2]
        said = re.sub(r'^time="[^"]*" ', "", said)  # or each attempt would be news
        raise UnavailableError(f"nvidia-ctk cdi generate failed ({said or error})") from error
