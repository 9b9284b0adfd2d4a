"""Drives `probe.c`."""

import re
import select
import subprocess
from pathlib import Path

from native import build

MIB = 1 << 20
OUT_OF_MEMORY = 2
NOT_PERMITTED = 800

ROUTES = ("link", "dlsym", "cuGetProcAddress")


def wrapped_names():
    table = (build.NATIVE / "limiter/core/driver.h").read_text().partition("CALLED_ENTRY_POINTS")[0]
    return re.findall(r"\bX\((\w+)\)", table)


def compile_probe(output, compiler, link_against=None):
    arguments = [str(Path(__file__).with_name("probe.c"))]
    if link_against:
        libraries = ("libcuda.so.1", "libnvidia-ml.so.1")
        arguments += ["-DLINKED", *(str(link_against / library) for library in libraries)]
    build.compile_c(compiler, output, arguments)
    return output


class Probe:
    def __init__(self, command, environment=None, route="dlsym"):
        self.route = route
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        self.process = subprocess.Popen(command, env=environment, bufsize=0, **pipes)

    def send(self, name, *arguments):
        """A list stands for a structure."""
        words = [str(word).replace(" ", "") for word in (self.routed(name), *arguments)]
        self.process.stdin.write(" ".join(words).encode() + b"\n")

    def routed(self, name):
        return f"{name}@" if self.route == "cuGetProcAddress" and name.startswith("cu") else name

    def is_blocked(self, seconds=0.15):
        return not select.select([self.process.stdout], [], [], seconds)[0]

    def word_at(self, address):
        return self.must("cuMemcpyDtoH_v2", "&", address, 8)

    def receive(self):
        assert select.select([self.process.stdout], [], [], 60)[0], "the probe hangs"
        line = self.process.stdout.readline()
        assert line, f"the probe ended with {self.process.wait()}: {self.process.stderr.read()}"
        return [int(word) for word in line.split()]

    def call(self, name, *arguments):
        """The status, and then the outputs."""
        self.send(name, *arguments)
        return self.receive()

    def must(self, name, *arguments):
        status, *outputs = self.call(name, *arguments)
        assert status == 0, f"{name} gave {status}"
        return outputs[0] if len(outputs) == 1 else outputs

    def start(self, device=0):
        self.must("cuInit", 0)
        self.must("cuCtxSetCurrent", self.must("cuDevicePrimaryCtxRetain", "&", device))
        return self

    def allocate(self, size):
        return self.call("cuMemAlloc_v2", "&", size)[0]

    def free_bytes(self):
        return self.must("cuMemGetInfo_v2", "&", "&")[0]

    def nvml_mib(self, index=0):
        """Total, free and used."""
        self.must("nvmlInit_v2")
        handle = self.must("nvmlDeviceGetHandleByIndex_v2", index, "&")
        return [amount // MIB for amount in self.must("nvmlDeviceGetMemoryInfo", handle, [0] * 3)]

    def kill(self):
        self.process.kill()
        self.process.wait()

    def finish(self):
        """Returns what it wrote to standard error."""
        _, errors = self.process.communicate(timeout=60)
        assert self.process.returncode in (0, -9), errors.decode()
        return errors.decode()
