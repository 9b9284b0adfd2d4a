"""`control`'s own parts, with the API server and the scheduler played by the test."""

import asyncio
import json
from types import SimpleNamespace

from aliquot.control.scheduler.broken_gangs import BrokenGangs
from aliquot.control.scheduler.cache import Cache
from aliquot.control.scheduler.decisions import Decisions
from aliquot.control.scheduler.extender import Extender
from aliquot.control.scheduler.nominations import Nominations
from aliquot.control.scheduler.pacing import Batches
from aliquot.control.scheduler.preemption import Preemptor
from aliquot.control.scheduler.resizer import Resizer
from aliquot.control.scheduler.waking import wake_waiting_pods
from aliquot.control.webhook.handlers import PATH, Webhook
from aliquot.kube.client import ApiError
from aliquot.kube.objects import LiveNode, live_pod
from aliquot.model.assignment import Assignment, Slice
from aliquot.model.config import Config
from aliquot.model.inventory import Gpu, Inventory
from aliquot.model.pod import LivePod
from tests.support.builders import admitted, request

H100_MIB = 81559


def h100s(node, cards=8):
    gpus = (
        Gpu(uuid=f"GPU-{node}-{n}", index=n, model="NVIDIA H100 80GB HBM3", memory_mib=H100_MIB)
        for n in range(cards)
    )
    return Inventory(gpus=tuple(gpus))


def stored(manifest, priority=0, in_namespace="default", created_at=""):
    """The pod as the API server has it after admission."""
    made = admitted(manifest).object
    name = made["metadata"]["name"]
    made["metadata"] |= {"uid": name, "namespace": in_namespace, "creationTimestamp": created_at}
    made["metadata"]["resourceVersion"] = "1"
    made["spec"]["priority"] = priority
    return made


class Control:
    """No decision leaves the loop unless the test moves `cpu_seconds`."""

    def __init__(self, nodes=(), **config):
        self.now = self.cpu_seconds = 0.0
        self.pods, self.nodes, self.patched, self.evicted = {}, [], [], []
        self.budgets, self.unpatchable = [], set()
        self._config, self._inventories = Config(**config), {}
        self.restart()
        self._tenants = request(memory="1Gi")
        for name, inventory in dict(nodes).items():
            self.add_node(name, inventory)

    def restart(self):
        """A new process, which lists the nodes and the pods that were asked about."""
        self.cache = Cache(self._config, self._clock, Decisions(lambda: self.cpu_seconds))
        self.nominations = Nominations(self.cache, self._clock)
        self.resizer = Resizer(self, self.cache, self._clock)
        extender = Extender(
            self, self.cache, Preemptor(self, self.cache, self.nominations), self._clock
        )
        extender._binds = Batches(0)
        self.broken_gangs = BrokenGangs(self, self.cache, self._clock)
        webhook = Webhook(self, self.cache.placer)
        self._handlers = {r.path: r.handler for r in (*extender.routes(), *webhook.routes())}
        for name, inventory in self._inventories.items():
            self.cache.see_node(name, LiveNode(name, "", inventory))
        for uid, raw in self.pods.items():
            Control.see(self, uid, live_pod(raw))

    def _clock(self):
        return self.now

    def add_node(self, name, inventory):
        self.nodes.append(name)
        self._inventories[name] = inventory
        self.cache.see_node(name, LiveNode(name, "", inventory))

    def see(self, uid, pod):
        self.cache.see_pod(uid, pod)
        self.nominations.see_pod(uid, pod)
        self.resizer.see_pod(uid, pod)
        self.broken_gangs.see_pod(uid, pod)

    def run(self, name, node, card, mib, priority=0, in_namespace="other"):
        uuid = self.cache.ledger.node(node).gpus[card].uuid
        given = Assignment(slices=(Slice(container="main", uuid=uuid, memory_mib=mib),))
        pod = LivePod(name, in_namespace, name, node, False, self._tenants, True, given)
        self.see(name, pod._replace(priority=priority))

    def end(self, name):
        self.pods.pop(name, None)
        self.see(name, None)

    async def call(self, path, question):
        body = json.dumps(question).encode()

        async def read():
            return body

        response = await self._handlers[path](SimpleNamespace(path=path, read=read))
        return json.loads(response.body)

    async def review(self, manifest, old=None):
        question = {"uid": "u", "namespace": "default", "kind": {"kind": manifest["kind"]}}
        question |= {"operation": "UPDATE" if old else "CREATE", "object": manifest}
        return (await self.call(PATH, {"request": question | {"oldObject": old}}))["response"]

    async def filter(self, pod, nodes=None):
        """The nodes that it fits, or why there is none."""
        self.pods[pod["metadata"]["uid"]] = pod
        self.see(pod["metadata"]["uid"], live_pod(pod))
        answer = await self.call("/filter", {"Pod": pod, "NodeNames": nodes or self.nodes})
        return answer["NodeNames"] or next(iter(answer["FailedAndUnresolvableNodes"].values()))

    def ask(self, pod, nodes=None):
        return asyncio.run(self.filter(pod, nodes))

    def schedule(self, pod, nodes=None):
        """Its node, or None."""
        if isinstance(offer := self.ask(pod, nodes), str):
            return None
        name, space = pod["metadata"]["name"], pod["metadata"]["namespace"]
        choice = {"PodName": name, "PodNamespace": space, "PodUID": name, "Node": offer[0]}
        assert asyncio.run(self.call("/bind", choice)) == {"Error": ""}
        return offer[0]

    def woken(self, after=0):
        self.now += after
        return asyncio.run(self.wake())

    async def wake(self):
        self.patched = []
        await wake_waiting_pods(self, self.cache, self.nominations)
        return self.patched

    # The API server's part

    async def get(self, path):
        return self.pods[path.rpartition("/")[2]] if "/pods/" in path else {"metadata": {}}

    async def list(self, selection, keep):
        return self.budgets, ""

    async def annotate(self, path, annotations):
        if (name := path.rpartition("/")[2]) in self.unpatchable:
            raise ApiError(403, "no")
        self.patched.append(name)

    async def patch(self, path, patch):
        name, wanted = path.rpartition("/")[2], patch["metadata"]
        if name in self.unpatchable:
            raise ApiError(403, "no")
        if wanted["resourceVersion"] != self.pods[name]["metadata"]["resourceVersion"]:
            raise ApiError(409, "the object has been modified")
        self.patched.append(name)
        self.change(name, wanted["annotations"])

    def change(self, name, annotations):
        """None removes an annotation."""
        metadata = self.pods[name]["metadata"]
        merged = metadata["annotations"] | annotations
        metadata["annotations"] = {key: text for key, text in merged.items() if text is not None}
        metadata["resourceVersion"] = str(int(metadata["resourceVersion"]) + 1)
        self.see(name, live_pod(self.pods[name]))

    async def bind(self, binding, node):
        pod = self.pods[binding["uid"]]
        pod["spec"]["nodeName"] = node
        pod["metadata"].setdefault("annotations", {}).update(binding["annotations"])
        self.see(binding["uid"], live_pod(pod))

    async def evict(self, namespace, name, uid, dry_run=False):
        self.evicted += [uid] * (not dry_run)

    async def create(self, resource, namespace, event):
        pass
