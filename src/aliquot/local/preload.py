"""Puts the limiter into a process tree outside a container."""

import os

from aliquot.enforce.limiter.libraries import GATE, LIMITER, library_path
from aliquot.enforce.limiter.live_page import write_live
from aliquot.enforce.limiter.slice_folder import (
    CONTAINER_FOLDER,
    USAGE_FILE,
    write_empty_measured,
    write_empty_usage,
    write_grant,
)
from aliquot.gpu.environment import showing_only
from aliquot.local.scratch import prepended
from aliquot.model.grant import HAS_LIVE_PAGE, PARKS, Grant


def prepare_slice(folder: str, grant: Grant, environment: dict[str, str]) -> dict[str, str]:
    """Returns the environment for the slice's processes. The limiter looks beside its own path."""
    write_live(folder, grant)
    write_grant(folder, tuple(gpu._replace(flags=gpu.flags | HAS_LIVE_PAGE) for gpu in grant))
    write_empty_measured(folder)
    write_empty_usage(os.path.join(folder, USAGE_FILE))
    for library in (LIMITER, *[GATE] * any(gpu.flags & PARKS for gpu in grant)):
        os.symlink(library_path(library), path := os.path.join(folder, library))
        environment = prepended(environment, "LD_PRELOAD", path)
    return showing_only([gpu.uuid for gpu in grant], environment)


def is_in_slice() -> bool:
    return os.path.exists(CONTAINER_FOLDER) or LIMITER in os.environ.get("LD_PRELOAD", "")
