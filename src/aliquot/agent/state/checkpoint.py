"""The Allocations on the disk, where they outlast the agent.

PODS_FOLDER/UID/assignment.json
"""

import logging
from pathlib import Path

from aliquot.agent.state.snapshot import PodRecord
from aliquot.host.files import make_folder, write_atomically
from aliquot.model.codec import decode, encode
from aliquot.model.errors import FormatError

log = logging.getLogger(__name__)

_FILE = "assignment.json"


class Checkpoint:
    def __init__(self, pods_folder: Path) -> None:
        self.records: dict[str, PodRecord] = {}
        self.unreadable: dict[str, str] = {}
        self._folder = pods_folder
        for path in pods_folder.glob(f"*/{_FILE}"):
            self.read(path.parent.name)
        for problem in self.unreadable.values():
            log.warning("%s; it is written again from the pod's annotation", problem)

    def read(self, pod_uid: str) -> None:
        path = self._folder / pod_uid / _FILE
        try:
            self.records[pod_uid] = decode(path.read_text(), PodRecord)
            self.unreadable.pop(pod_uid, None)
        except (OSError, UnicodeError, FormatError) as error:
            self.unreadable[pod_uid] = f"{path} cannot be read ({error})"

    def write(self, pod_uid: str, record: PodRecord) -> None:
        if self.records.get(pod_uid) != record:
            make_folder(self._folder / pod_uid)
            write_atomically(self._folder / pod_uid / _FILE, encode(record).encode())
            self.records[pod_uid] = record
            self.unreadable.pop(pod_uid, None)

    def forget(self, pod_uid: str) -> None:
        self.records.pop(pod_uid, None)
        self.unreadable.pop(pod_uid, None)
