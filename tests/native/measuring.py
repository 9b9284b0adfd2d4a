"""A slice whose rounds of measurement a test runs."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager
from pathlib import Path

from aliquot.enforce.limiter.correction import Corrector
from aliquot.enforce.limiter.slice_folder import MEASURED_FILE, read_holdings
from aliquot.model.grant import HEADROOM_MIB
from aliquot.model.usage import ROUND_BEGAN_OFFSET
from tests.support.probe import MIB


class Measured:
    def __init__(self, machine, mib):
        self.environment = machine.slice(mib)
        self.folder = Path(self.environment["LD_PRELOAD"]).parent
        self.outside, self._asking, self.peak_mib = machine.probe(), threading.Lock(), 0
        self.corrector = Corrector(self.figures)
        self.meanwhile = lambda: None

    def figures(self, uuid=None):
        with self._asking:
            self.outside.must("nvmlInit_v2")
            card = self.outside.must("nvmlDeviceGetHandleByIndex_v2", 0, "&")
            count, *words = self.outside.must(
                "nvmlDeviceGetComputeRunningProcesses", card, [16], [0] * 32
            )
        self.meanwhile()
        figures = {words[2 * n] & 0xFFFFFFFF: words[2 * n + 1] // MIB for n in range(count)}
        self.peak_mib = max(self.peak_mib, sum(figures.values()))
        return figures

    def measure(self):
        self.corrector.run_round([self.folder])

    def during(self, call, *arguments):
        """The call gets a head start, so that one which does not wait would return unmeasured."""
        with ThreadPoolExecutor() as thread:
            answer = thread.submit(call, *arguments)
            while not wait([answer], timeout=0.02).done:
                self.measure()
        return answer.result()

    def unexplained_mib(self, probe):
        """What the slice shows as used, beyond NVML's figures and the headroom."""
        self.measure()
        return probe.nvml_mib()[2] - sum(self.figures().values()) - HEADROOM_MIB

    def frees_under_way(self):
        return sum(holding.accounts[0].frees_under_way for holding in read_holdings(self.folder))

    def continually(self, pause=0.01):
        return self._repeating(self.measure, pause)

    def without_figures(self):
        """Rounds go on, and none of them gets to an account."""

        def announce():
            with open(self.folder / MEASURED_FILE, "r+b") as file:
                file.seek(ROUND_BEGAN_OFFSET)
                file.write(time.monotonic_ns().to_bytes(8, "little"))

        return self._repeating(announce, 0.05)

    @contextmanager
    def _repeating(self, action, pause):
        def repeat():
            while not done.wait(pause):
                action()

        done, thread = threading.Event(), threading.Thread(target=repeat)
        action()
        thread.start()
        try:
            yield self
        finally:
            done.set()
            thread.join()
