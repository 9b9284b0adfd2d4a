"""Load for a cluster that is being changed: pods that come and go, and calls to the webhook."""

import contextlib
import itertools
import threading
import time
from concurrent.futures import ThreadPoolExecutor

from aliquot.model.names import SEAT
from tests.cluster.operator.api import TENANTS, Api
from tests.cluster.sandbox.isolation import in_network_of
from tests.support.builders import container, pod

_AT_ONCE = 3
_TOTAL = "nvidia-smi --query-gpu=memory.total --format=csv,noheader,nounits"


@contextlib.contextmanager
def traffic(plane):
    """Fails at its end if any pod or call did."""
    with in_network_of(plane.place), ThreadPoolExecutor() as pool:
        load = _Traffic(Api(plane))
        jobs = [pool.submit(load.run_pods), pool.submit(load.call_the_webhook)]
        try:
            yield load
        finally:
            load.stopping.set()
        for job in jobs:
            job.result()


class _Traffic:
    def __init__(self, api):
        self._api = api
        self.stopping = threading.Event()
        self.pods = self.calls = 0

    def run_pods(self):
        """Each succeeds only if it sees its own slice, and is not tried again."""
        sizes, running = itertools.count(256), set()
        for _ in range(1200):
            while len(running) < _AT_ONCE and not self.stopping.is_set():
                mib = next(sizes)
                check = {"command": ["sh", "-c", f'[ "$({_TOTAL})" = {mib} ]']}
                brief = container(extra=check, memory=f"{mib}Mi")
                self._api.create(
                    TENANTS, pod(f"brief-{mib}", brief, spec={"restartPolicy": "Never"})
                )
                running.add(f"brief-{mib}")
            if not running:
                return
            time.sleep(0.5)
            found = self._api.named(TENANTS)
            for name in list(running):
                status = found[name]["status"]
                assert status["phase"] != "Failed", status
                if status["phase"] == "Succeeded":
                    self._api.delete(f"{TENANTS}/{name}")
                    running.remove(name)
                    self.pods += 1
        raise AssertionError(f"{running} never ended")

    def call_the_webhook(self):
        while not self.stopping.wait(0.05):
            trial = self._api.create(f"{TENANTS}?dryRun=All", pod("trial", nvidia=0.1))
            assert SEAT in trial["spec"]["containers"][0]["resources"]["limits"]
            self.calls += 1
