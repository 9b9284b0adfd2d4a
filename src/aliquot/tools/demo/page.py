"""`demo --web`: the web page on a simulated fleet, with a past that reaches over last month."""

import asyncio
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

from aliquot.history.reading import LocalHistory
from aliquot.history.recorder import Recorder
from aliquot.history.store import History
from aliquot.queries.quota import QuotaUse, quota_use
from aliquot.tools.demo.campus import DAY, HOUR, MINUTE
from aliquot.tools.demo.simulation import Simulation
from aliquot.tools.web.loopback import serve_on_loopback
from aliquot.tools.web.sources import Snapshot, Source
from aliquot.tools.web.viewers import LoopbackGate

STEP_SECONDS = 2.0
_PAST_SECONDS = 63 * DAY
# The past is played in longer steps the older it is, so that the demo starts soon.
_STEPS_BY_AGE = {8 * DAY: 12 * HOUR, DAY + 2 * HOUR: 2 * HOUR, 0: 15 * MINUTE}


class DemoSource(Source):
    def __init__(self, history: History) -> None:
        super().__init__(LocalHistory(history))
        now = int(history.clock())
        start = now - _PAST_SECONDS
        self._simulation = Simulation(Recorder(history, longest_step=DAY), start, now)
        for moment in _moments(start, now):
            self._simulation.advance(moment)
        self._simulation.set_up_nodes(has_cordon=True)
        self._simulation.advance(now)

    async def snapshot(self, namespace: str | None) -> Snapshot:
        return Snapshot(self._simulation.nodes, self._simulation.pods, self._simulation.usage)

    async def quotas(self, namespace: str) -> list[QuotaUse]:
        quotas = map(quota_use, self._simulation.placer.quotas.standings())
        return [quota for quota in quotas if quota["namespace"] == namespace]

    async def run(self) -> None:
        while True:
            await asyncio.sleep(STEP_SECONDS)
            self._simulation.advance(time.time())


async def serve_demo(namespace: str | None, port: int) -> None:
    with (
        tempfile.TemporaryDirectory(prefix="aliquot-demo-") as folder,
        closing(History(Path(folder, "history.db"))) as history,
    ):
        source = DemoSource(history)
        await serve_on_loopback(source, LoopbackGate(), port, source.run, namespace)


def _moments(moment: float, now: float) -> Iterator[float]:
    while moment < now:
        yield moment
        moment += next(step for age, step in _STEPS_BY_AGE.items() if now - moment > age)
