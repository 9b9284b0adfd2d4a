"""`resize`'s outcome as text."""

from aliquot.queries.resizing import Progress
from aliquot.tools.render.slices import pod_name
from aliquot.tools.render.text import printable

DONE = ("in-force", "shrinking")


def resize_text(progress: Progress) -> list[str]:
    lines = [f"{pod_name(progress)}: {progress['message']}."]
    if progress["state"] not in DONE:
        lines.append("The wish stays, and is granted as soon as it can be. --reset takes it back.")
    return list(map(printable, lines))
