"""How a check in a pod reports: through its log, which needs no account and no network."""

import json
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from aliquot.model.errors import AliquotError
from aliquot.probes.interrupts import stopping_on_signals

Tell = Callable[[str], None]

PROGRESS, REPORT, ERROR = "progress", "report", "error"
WITHOUT_DRIVER = "use an image with glibc, and --runtime-class if the node's GPU pods need one"
_MARK = "aliquot-check "


def report_to_log(check: Callable[[Tell], Any]) -> None:
    try:
        with stopping_on_signals():
            _write(REPORT, check(lambda text: _write(PROGRESS, text)))
    except (AliquotError, OSError) as error:
        _write(ERROR, str(error))
        sys.exit(2)


def entries(log: str, kind: str) -> list[Any]:
    found = []
    for line in log.split("\n"):
        if line.startswith(prefix := f"{_MARK}{kind} "):
            with suppress(ValueError):  # it is still being written
                found.append(json.loads(line.removeprefix(prefix)))
    return found


def _write(kind: str, value: object) -> None:
    print(f"{_MARK}{kind} {json.dumps(value)}", flush=True)
