"""A GPU, slices of it, and NVML's view from outside, with nothing but the standard library."""

import contextlib
import ctypes
import os
import tempfile
import threading

from aliquot.enforce.correction import Corrector
from aliquot.local.preload import prepare_slice, showing_only
from aliquot.model.grant import GrantedGpu
from native import build
from tests.support.probe import MIB, Probe, compile_probe
from tests.support.shares import Card, compile_busy

UNKNOWN = 2**64 - 1


class NoDriverError(Exception):
    pass


class Rig:
    def __init__(self, folder, compiler):
        try:
            self._nvml = ctypes.CDLL("libnvidia-ml.so.1")
            self._call("nvmlInit_v2")
            self._card = ctypes.c_void_p()
            self._call("nvmlDeviceGetHandleByIndex_v2", 0, ctypes.byref(self._card))
        except OSError as error:
            raise NoDriverError(
                f"no GPU answers ({error}); run this where nvidia-smi works"
            ) from error
        self.simulated = hasattr(self._nvml, "aliquot_simulated_driver")
        self.driver_version = self._text("nvmlSystemGetDriverVersion")
        self.model = self._text("nvmlDeviceGetName", self._card)
        self.uuid = self._text("nvmlDeviceGetUUID", self._card)
        self.total_mib = self._memory()[0] // MIB

        self.folder = folder
        build.build(folder, compiler)
        os.environ["ALIQUOT_NATIVE_DIR"] = str(folder)
        self._program = compile_probe(folder / "probe", compiler)
        self._compiler = compiler
        self._probes = []
        self.unlimited = showing_only([self.uuid], dict(os.environ))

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

    def figures(self, uuid=None):
        """MiB by PID. In a container, older drivers give the host's PIDs."""
        count, words = ctypes.c_uint(256), (ctypes.c_uint64 * 3 * 256)()
        self._call(
            "nvmlDeviceGetComputeRunningProcesses_v3", self._card, ctypes.byref(count), words
        )
        listed = words[: count.value]
        return {pid & 0xFFFFFFFF: used // MIB for pid, used, _ in listed if used != UNKNOWN}

    @contextlib.contextmanager
    def slice(self, mib):
        """Yields the slice's environment, and a list whose last item is its peak by NVML so far."""
        folder = tempfile.mkdtemp(dir=self.folder)
        environment = prepare_slice(folder, (GrantedGpu(self.uuid, mib),), self.unlimited)
        corrector, done, others, peaks = (
            Corrector(self.figures),
            threading.Event(),
            self.figures(),
            [0],
        )
        corrector.run_round([folder])

        def watch():
            while not done.wait(0.02):
                corrector.run_round([folder])
                peaks.append(max(peaks[-1], self.used_beside(others)))

        watcher = threading.Thread(target=watch)
        watcher.start()
        try:
            yield environment, peaks
        finally:
            done.set()
            watcher.join()

    def card(self):
        program = compile_busy(self.folder / "busy", self._compiler)
        return Card(self.folder, program, self.uuid, self.unlimited)

    def used_beside(self, others):
        return sum(mib for pid, mib in self.figures().items() if pid not in others)

    def probe(self, environment, route="dlsym"):
        self._probes.append(Probe([self._program], environment, route))
        return self._probes[-1]

    def end_probes(self):
        while self._probes:
            self._probes.pop().kill()
