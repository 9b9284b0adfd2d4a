"""Prepares containers on this node. It knows nothing of seats or annotations.

RUN_FOLDER/pods/UID/                     a pod's record, and the limiter's files
RUN_FOLDER/boards/UUID/                  the notices of a card's compute shares
CDI_FOLDER/aliquot_UID_TOKEN.json
"""

import json
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from aliquot.agent.devices import cdi
from aliquot.agent.state.checkpoint import Admitted
from aliquot.agent.state.limiter_files import LimiterFiles
from aliquot.agent.state.preload import Preload
from aliquot.host.files import make_folder, write_atomically
from aliquot.host.mounts import TMPFS, Tmpfs
from aliquot.model.grant import MAY_BURST


class Extras(NamedTuple):
    """What a container gets beside its slices."""

    variables: Mapping[str, str] = {}
    mounts: Sequence[dict[str, Any]] = ()
    may_burst: bool = False


class Containers:
    def __init__(
        self, run_folder: Path, state_folder: Path, cdi_folder: Path, tmpfs: Tmpfs = TMPFS
    ) -> None:
        self._pods = run_folder / "pods"
        self._cdi_folder = cdi_folder
        # Usage files are writable by any user of their container, so the host's are kept out.
        make_folder(self._pods, mode=0o700)
        cdi_folder.mkdir(parents=True, exist_ok=True)
        self.admitted = Admitted(self._pods)
        self.limiter_files = LimiterFiles(run_folder, tmpfs)
        self._preload = Preload(state_folder)

    @property
    def slice_folders(self) -> frozenset[Path]:
        return self.limiter_files.folders

    def pod_uids(self) -> set[str]:
        return {folder.name for folder in self._pods.iterdir()}

    def is_prepared(self, pod_uid: str, token: str) -> bool:
        return self._spec(pod_uid, token).exists()

    def prepare(
        self, pod_uid: str, container: str, token: str, base: cdi.BaseSpec, extras: Extras
    ) -> None:
        """For one container of an admitted pod. The spec comes last: with it, it can start."""
        assignment = self.admitted.assignments[pod_uid]
        slices, mounts = assignment.of(container), list(extras.mounts)
        hooks = []
        if slices[0].needs_limiter:
            flags = MAY_BURST * extras.may_burst
            mounts += self.limiter_files.write(pod_uid, assignment, container, flags)
            preload = self._preload.write(self._pods / pod_uid / "containers" / container)
            mounts += preload.mounts
            hooks.append(preload.hook)
        spec = cdi.container_spec(
            base, token, [piece.uuid for piece in slices], mounts, extras.variables
        )
        if hooks:
            edits = spec["devices"][0]["containerEdits"]
            edits["hooks"] = [*edits.get("hooks", ()), *hooks]
        write_atomically(self._spec(pod_uid, token), json.dumps(spec).encode())

    def remove(self, pod_uid: str) -> None:
        for spec in self._cdi_folder.glob(f"aliquot_{pod_uid}_*.json"):
            spec.unlink()
        self.limiter_files.release(pod_uid)
        shutil.rmtree(self._pods / pod_uid)
        self.admitted.forget(pod_uid)

    def _spec(self, pod_uid: str, token: str) -> Path:
        return self._cdi_folder / f"aliquot_{pod_uid}_{token}.json"
