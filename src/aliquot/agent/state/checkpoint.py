"""What each pod on this node was let have. It outlasts the agent.

PODS_FOLDER/UID/assignment.json
"""

import logging
from collections.abc import Callable
from pathlib import Path

from aliquot.host.files import make_folder, write_atomically
from aliquot.kube.objects import LivePod
from aliquot.model.assignment import Assignment
from aliquot.model.codec import decode, encode
from aliquot.model.errors import FormatError, UnavailableError
from aliquot.model.inventory import Inventory
from aliquot.placement.filter.fit import Unschedulable, fit
from aliquot.placement.state.ledger import NodeInfo

log = logging.getLogger(__name__)

_FILE = "assignment.json"


class ConflictError(UnavailableError):
    pass


class Admitted:
    def __init__(self, pods_folder: Path) -> None:
        self.assignments: dict[str, Assignment] = {}
        self.unreadable: dict[str, str] = {}  # what is wrong, by UID
        self._folder = pods_folder
        for record in pods_folder.glob(f"*/{_FILE}"):
            self._read(record.parent.name)
        for problem in self.unreadable.values():
            log.warning("%s; it is written again from the pod's annotation", problem)

    def mend(self, assignment_of: Callable[[str], Assignment | None]) -> None:
        """A record is a copy of its pod's annotation."""
        for uid in list(self.unreadable):
            self._read(uid)
            if uid in self.unreadable and (assignment := assignment_of(uid)):
                self.add(uid, assignment)

    def filled_in(self, pod: LivePod) -> LivePod:
        """The other way round, so that a damaged annotation does not free a pod from the guard."""
        if pod.has_assignment and pod.assignment is None:
            return pod._replace(assignment=self.assignments.get(pod.key))
        return pod

    def check(self, pod_uid: str, assignment: Assignment, inventory: Inventory) -> None:
        """The last word on overbooking and trust domains. An admitted pod passes again."""
        node = NodeInfo("", inventory)
        if pod_uid not in self.assignments:
            for problem in self.unreadable.values():
                raise UnavailableError(
                    f"{problem}, so what that pod holds is not known; the container starts once "
                    "the file is mended or that pod has ended"
                )
            for uid, other in self.assignments.items():
                node.book(uid, other)
        if isinstance(answer := fit(assignment, node), Unschedulable):
            message = answer.reason.message
            if answer.reason.gpu is None:
                raise UnavailableError(f"{message}; delete the pod, so that it is placed anew")
            raise ConflictError(f"{message}; the container starts once earlier ones have ended")

    def add(self, pod_uid: str, assignment: Assignment) -> None:
        if self.assignments.get(pod_uid) != assignment:
            make_folder(self._folder / pod_uid)
            write_atomically(self._folder / pod_uid / _FILE, encode(assignment).encode())
            self.assignments[pod_uid] = assignment
            self.unreadable.pop(pod_uid, None)

    def forget(self, pod_uid: str) -> None:
        self.assignments.pop(pod_uid, None)
        self.unreadable.pop(pod_uid, None)

    def _read(self, uid: str) -> None:
        path = self._folder / uid / _FILE
        try:
            self.assignments[uid] = decode(path.read_text(), Assignment)
            self.unreadable.pop(uid, None)
        except (OSError, UnicodeError, FormatError) as error:
            self.unreadable[uid] = f"{path} cannot be read ({error})"
