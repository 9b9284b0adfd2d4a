"""Where the compiled limiter and simulator are."""

import os

from aliquot.model.errors import UnavailableError

LIMITER = "libaliquot.so"
GATE = "libaliquot-gate.so"
PRELOAD_HOOK = "aliquot-preload-hook"
SIMULATOR = ("libcuda.so.1", "libnvidia-ml.so.1")

_PACKAGED = os.path.normpath(os.path.join(__file__, "../../../_native"))


def library_path(name: str) -> str:
    """ALIQUOT_NATIVE_DIR names another build, such as one with sanitizers."""
    path = os.path.abspath(os.path.join(os.environ.get("ALIQUOT_NATIVE_DIR") or _PACKAGED, name))
    if not os.path.exists(path):
        raise UnavailableError(f"{path} is missing; install aliquot with pip, or run make")
    return path
