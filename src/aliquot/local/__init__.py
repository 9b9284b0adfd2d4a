"""Slices and simulated GPUs on one machine."""
