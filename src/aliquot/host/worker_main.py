"""The program of a Worker. Its standard input is the connection to its parent."""

import os
import select
import sys
import threading
from collections.abc import Iterator
from multiprocessing.connection import Connection

from aliquot.model.errors import AliquotError


def _serve(parent: Connection) -> None:
    instance = None
    while True:
        function, arguments = parent.recv()
        is_method = "." in function.__qualname__
        result = function(instance, *arguments) if is_method else function(*arguments)
        if isinstance(function, type):
            instance, result = result, None
        for answer in result if isinstance(result, Iterator) else [result]:
            parent.send(answer)


def _end_with_the_parent() -> None:
    """An orphan would keep its memory from the next tenant."""
    hang_up = select.poll()
    hang_up.register(sys.stdin, select.POLLHUP)
    hang_up.poll()
    os._exit(1)


if __name__ == "__main__":
    threading.Thread(target=_end_with_the_parent, daemon=True).start()
    try:
        _serve(Connection(os.dup(sys.stdin.fileno())))
    except (AliquotError, OSError) as error:
        sys.exit(str(error))
