"""The program of a Worker. It answers each line of JSON on its input with one."""

import json
import os
import pkgutil
import select
import sys
import threading

from aliquot.model.errors import AliquotError

MARK = "aliquot-answer "  # A preloaded library may print too.


def answer(value: object) -> None:
    print(MARK + json.dumps(value), flush=True)


def _serve() -> None:
    instance = None
    for line in sys.stdin:
        module, name, *arguments = json.loads(line)
        function = pkgutil.resolve_name(f"{module}:{name}")
        result = function(instance, *arguments) if "." in name else function(*arguments)
        if isinstance(function, type):
            instance, result = result, None
        answer(result)


def _end_with_the_parent() -> None:
    """An orphan would keep its memory from the next tenant."""
    hang_up = select.poll()
    hang_up.register(sys.stdin, select.POLLHUP)
    hang_up.poll()
    os._exit(1)


if __name__ == "__main__":
    threading.Thread(target=_end_with_the_parent, daemon=True).start()
    try:
        _serve()
    except (AliquotError, OSError) as error:
        sys.exit(str(error))
