"""Runs those of NVIDIA's own tools that are on the PATH."""

import shutil
import subprocess

from aliquot.probes.children import ending_what_starts
from aliquot.probes.pod_log import Tell

_TESTS = (
    "host_to_device_memcpy_ce",
    "device_to_host_memcpy_ce",
    "device_to_device_memcpy_write_ce",
)
_TOOLS = (
    ("nvidia-smi", "topo", "-m"),  # which also knows the network cards
    ("nvbandwidth", "-t", *_TESTS),
    ("p2pBandwidthLatencyTest",),
)


def run_tools(timeout: float, tell: Tell) -> tuple[dict[str, str], list[str]]:
    """Each one's output by its name, and what went wrong with the others."""
    outputs, problems = {}, []
    for command in (command for command in _TOOLS if shutil.which(command[0])):
        name = command[0]
        tell(f"running {name}")
        try:
            with ending_what_starts():
                outputs[name] = subprocess.check_output(
                    command,
                    stdin=subprocess.DEVNULL,
                    stderr=subprocess.PIPE,
                    errors="replace",
                    timeout=timeout,
                )
        except subprocess.TimeoutExpired:
            problems.append(f"{name} did not finish in {timeout:g} s; see --timeout.")
        except subprocess.CalledProcessError as error:
            last_words = (error.stderr.strip() or error.stdout.strip()).rpartition("\n")[2]
            problems.append(f"{name} ended with status {error.returncode}: {last_words[:200]}")
        except OSError as error:
            problems.append(f"{name} cannot be run: {error.strerror}.")
    return outputs, problems
