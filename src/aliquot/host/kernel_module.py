"""The parameters with which NVIDIA's kernel module was loaded."""

import os
from pathlib import Path

FOLDER_VARIABLE = "ALIQUOT_DRIVER_PROC"


def parameters_path() -> Path:
    return Path(os.environ.get(FOLDER_VARIABLE) or "/proc/driver/nvidia", "params")


def read_parameters() -> dict[str, str]:
    """Raises OSError where the file is hidden, as it is in some sandboxes."""
    lines = parameters_path().read_text(errors="replace").splitlines()
    pairs = (line.partition(":") for line in lines)
    return {name.strip(): value.strip().strip('"') for name, colon, value in pairs if colon}
