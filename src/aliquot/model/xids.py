"""The driver's error codes that say nothing against a card."""

# A program's own faults, which leave the GPU healthy.
APPLICATION_XIDS = frozenset({13, 31, 43, 45, 68, 109})
PROGRAM_FAULTS = APPLICATION_XIDS - {45}  # That one is the clean-up after a kill.
