"""What `control` knows of a waiting pod that a look at the nodes cannot show.

The scheduler's event is the only way from an extender to the pod, and it carries one text. So each
condition follows that text as `; message [Reason]`.
"""

import re
from enum import StrEnum


class Wait(StrEnum):
    INFEASIBLE = "Infeasible"
    ROOM_KEPT = "RoomKept"
    BUDGETS_PROTECT = "BudgetsProtect"
    VICTIM_BEING_PLACED = "VictimBeingPlaced"
    NO_VICTIMS = "NoVictims"
    QUEUED = "Queued"
    DRAINING = "Draining"
    KEPT_FOR_ANOTHER = "KeptForAnother"
    GANG = "Gang"


_CODE = rf" \[({'|'.join(Wait)})\]"
_CONTROL_IS_DOWN = "aliquot's scheduler cannot reach `aliquot control`; is that running?"


def noted(reason: Wait, message: str) -> str:
    return f"; {message} [{reason}]"


def notes_in(text: str) -> dict[str, str]:
    """Each message by its reason."""
    return {reason: message for message, reason in re.findall(rf"; ([^;]+){_CODE}", text)}


def without_codes(text: str) -> str:
    return re.sub(_CODE, "", text)


def from_the_scheduler(message: str) -> str:
    """Without what it adds about its own preemption, which knows nothing of cards."""
    if re.search(r'Post "http://127\.0\.0\.1:[0-9]+/(filter|bind)"', message):
        return _CONTROL_IS_DOWN
    about_claims = "(?:no new claims to deallocate, |still not schedulable, )?"
    return re.split(rf"\.? {about_claims}preemption: ", message)[0]
