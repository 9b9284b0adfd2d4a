"""The simulated A30, on which most tests run."""

from aliquot.model.grant import HEADROOM_MIB

CONTEXT_MIB = 230  # by NVML
ESTIMATE_MIB = 254  # the limiter's, until it has been measured
IDLE_MIB = ESTIMATE_MIB + HEADROOM_MIB  # what an unmeasured slice with one context shows as used
