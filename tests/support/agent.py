"""The agent's own parts on a node with two cards, with no cluster, kubelet or driver."""

import asyncio
import functools
from types import SimpleNamespace

from aliquot.agent.changes import Changes
from aliquot.agent.context import Context
from aliquot.agent.devices import cdi
from aliquot.agent.devices.hardware import Hardware
from aliquot.agent.kubelet.checkpoint import OtherDevices
from aliquot.agent.mig.partitioner import Partitioner, View
from aliquot.agent.mps.cards import MpsCards
from aliquot.agent.mps.folder import MpsFolder
from aliquot.agent.publish.events import NodeEvents
from aliquot.agent.state.node_state import NodeState
from aliquot.agent.trust.gate import TrustGate
from aliquot.agent.trust.history import History
from aliquot.agent.trust.scrubber import Scrubber
from aliquot.model.config import Config
from aliquot.model.errors import UnavailableError
from aliquot.model.trust import Scrubbed
from aliquot.serving.status import Status
from tests.support.builders import inventory, uuid
from tests.support.folders import PlainFolders


class Agent:
    """It plays the hardware and the API too. Another on the same folder is this one restarted."""

    parts, parts_of = Hardware.parts, Hardware.parts_of
    edits_for_instances = Hardware.edits_for_instances

    def __init__(self, folder, run="run"):
        self.folder, self.run_folder, self.pods = folder, folder / run, {}
        self.inventory, self.unreadable = inventory(10000, 10000), frozenset()
        self.base_spec = cdi.BaseSpec("0.7.0", [cdi._Device(uuid(n), {}) for n in range(2)])
        self.layout = {gpu.uuid: [gpu.uuid] for gpu in self.inventory.gpus}
        self.partitioner, self.view, self.ended_pods = Partitioner(folder), View(None), set()
        self.root = SimpleNamespace(path=folder)
        self.now, self.scrubbed, self.outcomes, self.problem = 0.0, [], [], ""
        self.events, self.patches = [], []
        self.may_end = asyncio.Event()
        self.may_end.set()
        self.restart()

    def restart(self):
        settings = SimpleNamespace(
            node="n1",
            own_namespace="aliquot-system",
            guard_only=False,
            run_folder=self.run_folder,
            state_folder=self.folder / "state",
            cdi_folder=self.folder / "cdi",
            plugin_folder=self.folder,
        )
        self.context = Context(
            settings=settings,
            client=self,
            changes=Changes(),
            status=Status(""),
            events=NodeEvents(self, "n1", serves_requests=True),
            config=SimpleNamespace(current=Config()),
            hardware=self,
            pods=self.pods,
            nodes={},
            other_plugins=SimpleNamespace(record=OtherDevices({}, [])),
        )
        history = History(settings.state_folder, self.layout)
        self.scrubber = Scrubber(history, self.scrub, self.outcomes.append, lambda: self.now)
        mps = MpsCards(MpsFolder(self.run_folder, self.folder), self.pods, self.context.changes)
        self.gate = TrustGate(history, self.scrubber, self, mps)
        self.state = NodeState(self.context, self.gate, mps, PlainFolders())

    async def scrub(self, gpu):
        self.scrubbed.append(gpu.index)
        await self.may_end.wait()
        if self.problem:
            raise UnavailableError(self.problem)
        return Scrubbed(found_bytes=0, covered_bytes=1)

    async def wait_for_spec(self, uuids):
        await asyncio.sleep(0)

    async def list(self, selection, keep):
        return [*self.pods.values()], ""

    async def create(self, resource, namespace, event):
        self.events.append(event)

    async def patch(self, path, patch, form):
        self.patches.append((path, patch))


def in_a_loop(test):
    @functools.wraps(test)
    def run(**fixtures):
        asyncio.run(asyncio.wait_for(test(**fixtures), 60))

    return run


async def until(condition):
    while not condition():
        await asyncio.sleep(0.001)
