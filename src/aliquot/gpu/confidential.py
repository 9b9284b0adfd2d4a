"""Whether this machine's GPUs are in confidential computing mode."""

from typing import Literal

import pynvml

from aliquot.gpu.nvml import session

Confidential = Literal["unknown", "off", "on", "devtools"]


def read_confidential_mode() -> Confidential:
    with session(None):
        try:
            state = pynvml.nvmlSystemGetConfComputeState()
        except pynvml.NVMLError:
            return "unknown"
    return "devtools" if state.devToolsMode else "on" if state.ccFeature else "off"
