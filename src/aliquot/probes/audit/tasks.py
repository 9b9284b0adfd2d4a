"""Runs a task of `worker` in a process of its own."""

import json
import os
import secrets
import subprocess
from typing import Any

from aliquot.local.preload import showing_only
from aliquot.model.errors import UnavailableError
from aliquot.probes.children import own_program

EXITED, KILLED = "exited", "was killed"
_PATIENCE_SECONDS = 180


def new_marker() -> int:
    """No byte of it is zero, nor of the next few numbers."""
    return int.from_bytes(bytes(1 + secrets.randbelow(240) for _ in range(4)))


def own_card() -> str:
    """The UUID that this task was given."""
    return os.environ["CUDA_VISIBLE_DEVICES"]


def run_task(uuid: str, *task: object) -> Any:
    """Returns once that process has ended. The marker goes by pipe, where no neighbour sees it."""
    try:
        result = subprocess.run(
            own_program("aliquot.probes.audit.worker"),
            input=json.dumps(task),
            env=showing_only([uuid], dict(os.environ)),
            capture_output=True,
            text=True,
            errors="replace",
            timeout=_PATIENCE_SECONDS,
            start_new_session=True,
            check=False,
        )
        return json.loads(result.stdout.strip().rpartition("\n")[2])
    except subprocess.TimeoutExpired as error:
        raise UnavailableError(f"a test process hung for {_PATIENCE_SECONDS} s") from error
    except ValueError as error:
        last_words = result.stderr.strip().rpartition("\n")[2]
        problem = last_words or f"a test process ended with status {result.returncode}"
        raise UnavailableError(problem) from error
