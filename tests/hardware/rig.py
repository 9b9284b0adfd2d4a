"""A GPU, slices of it made by `aliquot run`, and NVML's view from outside."""

import contextlib
import ctypes
import json
import os
import subprocess
import sys
import threading
import time
from importlib.util import find_spec

from aliquot.gpu.environment import showing_only
from native import build
from tests.support.probe import MIB, Probe, compile_probe
from tests.support.shares import SLICE_MIB, Card, compile_busy

UNKNOWN = 2**64 - 1
SETTLING_SECONDS = 5
HOLD = "import json, os, sys; print(json.dumps(dict(os.environ)), flush=True); sys.stdin.read()"


class NoDriverError(Exception):
    pass


class Rig:
    def __init__(self, folder, compiler, deadline):
        try:
            self._nvml = ctypes.CDLL("libnvidia-ml.so.1")
            self._call("nvmlInit_v2")
            self._card = ctypes.c_void_p()
            self._call("nvmlDeviceGetHandleByIndex_v2", 0, ctypes.byref(self._card))
        except OSError as error:
            raise NoDriverError(
                f"no GPU answers ({error}); run this where nvidia-smi works"
            ) from error
        if not find_spec("pynvml"):
            raise NoDriverError("`aliquot run` needs nvidia-ml-py; install it for this Python")
        self.simulated = hasattr(self._nvml, "aliquot_simulated_driver")
        self.driver_version = self._text("nvmlSystemGetDriverVersion")
        self.model = self._text("nvmlDeviceGetName", self._card)
        self.uuid = self._text("nvmlDeviceGetUUID", self._card)
        self.total_mib = self._memory()[0] // MIB

        self.folder, self._deadline = folder, deadline
        build.build(folder, compiler)
        os.environ["ALIQUOT_NATIVE_DIR"] = str(folder)
        self.program = compile_probe(folder / "probe", compiler)
        self._compiler = compiler
        self._probes = []
        self._others = set(self.figures())
        self.unlimited = showing_only([self.uuid], dict(os.environ))

    @property
    def seconds_left(self):
        return max(0, self._deadline - time.monotonic())

    @property
    def free_mib(self):
        return self._memory()[1] // MIB

    def _call(self, name, *arguments):
        if status := getattr(self._nvml, name)(*arguments):
            raise OSError(f"{name} gave {status}")

    def _text(self, name, *arguments):
        text = ctypes.create_string_buffer(96)
        self._call(name, *arguments, text, len(text))
        return text.value.decode()

    def _memory(self):
        sizes = (ctypes.c_uint64 * 3)()
        self._call("nvmlDeviceGetMemoryInfo", self._card, sizes)
        return sizes

    def figures(self):
        """MiB by PID. In a container, older drivers give the host's PIDs."""
        count, words = ctypes.c_uint(256), (ctypes.c_uint64 * 3 * 256)()
        self._call(
            "nvmlDeviceGetComputeRunningProcesses_v3", self._card, ctypes.byref(count), words
        )
        listed = words[: count.value]
        return {pid & 0xFFFFFFFF: used // MIB for pid, used, _ in listed if used != UNKNOWN}

    def used_mib(self):
        """By the processes that were not there when the run began."""
        return sum(mib for pid, mib in self.figures().items() if pid not in self._others)

    @contextlib.contextmanager
    def watching(self):
        """Yields a list whose last item is the peak of that so far."""
        done, peaks = threading.Event(), [0]

        def watch():
            while not done.wait(0.01):
                peaks.append(max(peaks[-1], self.used_mib()))

        watcher = threading.Thread(target=watch)
        watcher.start()
        try:
            yield peaks
        finally:
            done.set()
            watcher.join()

    def in_slice(self, mib, *flags):
        """What stands before a command."""
        limits = [f"--gpu={self.uuid}", f"--memory={mib}Mi", *flags]
        return [sys.executable, "-m", "aliquot", "run", *limits, "--"]

    @contextlib.contextmanager
    def joining(self, mib, *flags):
        """The environment of a running slice, for processes that a case signals one by one."""
        command = [*self.in_slice(mib, *flags), sys.executable, "-c", HOLD]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
            yield json.loads(holder.stdout.readline())

    def card(self):
        return _CardUnderRun(self, compile_busy(self.folder / "busy", self._compiler))

    def probe(self, environment=None, route="dlsym", prefix=()):
        command = [*prefix, self.program]
        self._probes.append(Probe(command, environment or dict(os.environ), route))
        return self._probes[-1]

    def probe_in_slice(self, mib, route="dlsym"):
        return self.probe(route=route, prefix=self.in_slice(mib)).start()

    def end_probes(self):
        """A real driver takes a moment to free what a process held."""
        while self._probes:
            self._probes.pop().kill()
        until = time.monotonic() + SETTLING_SECONDS
        while self.used_mib() and time.monotonic() < until:
            time.sleep(0.02)


class _CardUnderRun(Card):
    def __init__(self, rig, program):
        super().__init__(rig.folder, program, rig.uuid, rig.unlimited)
        self._rig = rig

    def slice_for(self, tenant):
        flags = {
            f"--compute={tenant.share}": tenant.share,
            "--burst": tenant.burst,
            "--urgent": tenant.urgent,
        }
        return self._rig.joining(SLICE_MIB, *filter(flags.get, flags))
