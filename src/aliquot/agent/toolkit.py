"""Makes the base CDI spec with NVIDIA's toolkit. No spec found on a node can be relied on."""

import shutil
import subprocess
import tempfile
from pathlib import Path

from aliquot.agent.cdi import BaseSpec, read_base_spec
from aliquot.agent.host_files import install_by_content
from aliquot.model.errors import UnavailableError

TIMEOUT_SECONDS = 120


def generate_base_spec(
    driver_root: Path, host_driver_root: Path, dev_root: Path, state_folder: Path
) -> BaseSpec:
    """The container runtime runs the hook and makes the mounts, so paths must be the host's."""
    toolkit = _program("nvidia-ctk")
    hook = install_by_content(Path(_program("nvidia-cdi-hook")), state_folder)
    with tempfile.TemporaryDirectory() as folder:
        ours, hosts = Path(folder, "generated.yaml"), Path(folder, "host.yaml")
        _run(
            *(toolkit, "cdi", "generate", "--mode=nvml", "--device-name-strategy=uuid"),
            *(f"--driver-root={driver_root}", f"--dev-root={dev_root}"),
            *(f"--nvidia-cdi-hook-path={hook}", f"--output={ours}"),
        )
        _run(
            *(toolkit, "cdi", "transform", "root", f"--from={driver_root}"),
            *(f"--to={host_driver_root}", f"--input={ours}", f"--output={hosts}"),
        )
        spec = read_base_spec(hosts)
    for edits in (spec.container_edits, *(device.container_edits for device in spec.devices)):
        for entry in edits.get("hooks") or ():
            entry["path"] = str(hook)  # the transform also moves it, if our root is `/`
    return spec


def _program(name: str) -> str:
    if path := shutil.which(name):
        return path
    raise UnavailableError(
        f"{name} is not on PATH; install the NVIDIA Container Toolkit, or pass --cdi-spec FILE"
    )


def _run(*command: str) -> None:
    try:
        subprocess.run(command, check=True, capture_output=True, timeout=TIMEOUT_SECONDS)
    except (subprocess.CalledProcessError, subprocess.TimeoutExpired) as error:
        said = (error.stderr or b"").decode(errors="replace").strip().rpartition("\n")[2]
        raise UnavailableError(
            f"nvidia-ctk {' '.join(command[1:3])} failed ({said or error}); "
            "check --driver-root, or pass --cdi-spec FILE"
        ) from error
