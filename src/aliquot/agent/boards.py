"""The boards of this node's cards. A container can write its own notice, and read the others."""

import hashlib
from pathlib import Path
from typing import Any

from aliquot.agent import cdi
from aliquot.agent.host_files import label_for_containers
from aliquot.enforce.boards import BOARD, NOTICE, TIME_FILE, post_notice, write_time_file
from aliquot.enforce.files import make_folder
from aliquot.enforce.slice_folder import CONTAINER_FOLDER
from aliquot.model.grant import Grant


class Boards:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        make_folder(folder, mode=0o700)

    def join(self, pod_uid: str, slice_folder: Path, grant: Grant) -> list[dict[str, Any]]:
        """The mounts that a container with this Grant needs."""
        files = {}
        for number, gpu in enumerate(grant):
            if gpu.compute_percent:
                write_time_file(slice_folder)
                board = self._folder / gpu.uuid
                notice = board / f"{_alias(pod_uid)}-{_alias(pod_uid + slice_folder.name)}"
                make_folder(board)
                post_notice(notice, 0o666)
                files[TIME_FILE] = slice_folder / TIME_FILE, "rw"
                files[BOARD.format(number)] = board, "ro"
                files[NOTICE.format(number)] = notice, "rw"
        label_for_containers(*(path for path, _ in files.values()))
        return [
            cdi.mount(path, f"{CONTAINER_FOLDER}/{name}", access)
            for name, (path, access) in files.items()
        ]

    def leave(self, pod_uid: str) -> None:
        for notice in self._folder.glob(f"*/{_alias(pod_uid)}-*"):
            notice.unlink()


def _alias(name: str) -> str:
    """Neighbours can list the board."""
    return hashlib.sha256(name.encode()).hexdigest()[:16]
