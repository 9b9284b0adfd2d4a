"""Gets the limiter into a container's processes, ahead of what its image preloads."""

from pathlib import Path

from aliquot.agent.devices import cdi
from aliquot.agent.devices.host_files import install_by_content, label_for_containers
from aliquot.enforce.limiter.libraries import GATE, LIMITER, PRELOAD_HOOK, library_path
from aliquot.enforce.limiter.slice_folder import CONTAINER_FOLDER
from aliquot.host.files import write_atomically

_LIMITER_PATH = f"{CONTAINER_FOLDER}/{LIMITER}"
_GATE_PATH = f"{CONTAINER_FOLDER}/{GATE}"
_HOOK_SECONDS = 30


class Preload:
    def __init__(self, state_folder: Path) -> None:
        self._state_folder = state_folder
        self._limiter = install_by_content(Path(library_path(LIMITER)), state_folder)
        self._hook = install_by_content(Path(library_path(PRELOAD_HOOK)), state_folder)

    def write(self, container_folder: Path, has_gate: bool = False) -> cdi.Edits:
        """The mount hides the image's list, so the hook copies that into ours at each start."""
        path = container_folder / "ld.so.preload"
        first_line = (f"{_GATE_PATH} " * has_gate + f"{_LIMITER_PATH}\n").encode()
        # A container that is starting may have mounted it already, so a sound one is kept.
        if not (path.exists() and path.read_bytes().startswith(first_line)):
            write_atomically(path, first_line)
        label_for_containers(path)
        mounts = [cdi.mount(self._limiter, _LIMITER_PATH), cdi.mount(path, "/etc/ld.so.preload")]
        if has_gate:
            gate = install_by_content(Path(library_path(GATE)), self._state_folder)
            mounts.append(cdi.mount(gate, _GATE_PATH))
        hook = {
            "hookName": "createRuntime",
            "path": str(self._hook),
            "args": [PRELOAD_HOOK, str(path)],
            "timeout": _HOOK_SECONDS,
        }
        return {"mounts": mounts, "hooks": [hook]}
