"""The real API server and scheduler over nodes that exist only as objects. No pod starts."""

import contextlib
import json
import re
import signal
from datetime import datetime

import yaml

from aliquot.control.manifests.rbac import CONTROL
from aliquot.control.manifests.scheduler import CLIENT_RATE
from aliquot.model.codec import encode
from aliquot.model.host import Host
from aliquot.model.inventory import Gpu, Inventory
from aliquot.model.names import DEFAULT_NAMESPACE, INVENTORY_ANNOTATION, SEAT
from tests.support.builders import container, pod
from tests.support.commands import eventually

BOUND = '"Successfully bound pod to node"'
_BOUND = re.compile(rf"^I\d{{4}} (\S+) .*{BOUND}", re.MULTILINE)
_ROOMY = Host(128_000, 1 << 20)


def card_uuid(node, index):
    return f"GPU-{node:08x}-0000-0000-0000-{index:012x}"


def eight_cards(node):
    cards = (
        Gpu(uuid=card_uuid(node, n), index=n, model="NVIDIA H100 80GB HBM3", memory_mib=81559)
        for n in range(8)
    )
    return Inventory(gpus=tuple(cards))


def paper_node(name, inventory, host=_ROOMY):
    has = {
        "cpu": f"{host.cpu_milli}m",
        "memory": f"{host.memory_mib}Mi",
        "pods": "999",
        SEAT: "999",
    }
    metadata = {"name": name, "annotations": {INVENTORY_ANNOTATION: encode(inventory)}}
    status = {"capacity": has, "allocatable": has}
    return {"apiVersion": "v1", "kind": "Node", "metadata": metadata, "status": status}


def traced_pod(name, traced, scheduler):
    """A pod of a trace, whose cards have 128 MiB to a thousandth."""
    main, annotations = container(), {}
    if traced.request:
        ask = traced.request.containers[0].ask
        size = {"memory": f"{128 * ask.memory_thousandths}Mi"} if ask.is_sized else {}
        main = container(gpus=ask.gpus, **size)
        if models := traced.request.choice.models:
            annotations["nvidia.com/use-gputype"] = ",".join(models)
    needs = {"cpu": f"{traced.host.cpu_milli}m", "memory": f"{traced.host.memory_mib}Mi"}
    main["resources"]["requests"] = needs
    spec = {} if traced.request else {"schedulerName": scheduler}
    return pod(name, main, spec=spec, metadata={"annotations": annotations})


class PaperCluster:
    def __init__(self, plane):
        self.plane = plane
        self.kubectl = plane.kubectl
        eventually(lambda: self.kubectl("create", "serviceaccount", "default"))
        self.kubectl("apply", "-f-", input=self._manifests("accounts"))
        token = self.kubectl("create", "token", CONTROL, "-n", DEFAULT_NAMESPACE).stdout.strip()
        self._account = str(plane.write_kubeconfig(CONTROL, token))
        webhook = ("--url=https://127.0.0.1:8443", f"--ca-file={plane.folder}/ca.crt")
        self.kubectl("apply", "-f-", input=self._manifests("admission", *webhook))

    @contextlib.contextmanager
    def control(self, *more_flags):
        flags = f"--kubeconfig={self._account}", f"--tls-dir={self.plane.folder}"
        with self._running("control", "aliquot", "control", *flags, *more_flags) as control:
            trial = json.dumps(pod(memory="1Gi"))
            dry_run = ("create", "-f-", "--dry-run=server", "-ojson")
            eventually(lambda: SEAT in self.kubectl(*dry_run, input=trial).stdout)
            yield control

    def our_scheduler(self):
        return self._scheduler(
            "ours", self._manifests("scheduler", f"--kubeconfig={self._account}")
        )

    def bare_scheduler(self, *more_names):
        """The default one, but for scoring every node and calling the API as often as ours."""
        config = {
            "apiVersion": "kubescheduler.config.k8s.io/v1",
            "kind": "KubeSchedulerConfiguration",
            "clientConnection": {"kubeconfig": self._account, **CLIENT_RATE},
            "leaderElection": {"leaderElect": False},
            "percentageOfNodesToScore": 100,
            "profiles": [{"schedulerName": name} for name in ("default-scheduler", *more_names)],
        }
        return self._scheduler("bare", yaml.safe_dump(config))

    def create(self, manifests):
        """One by one, in order."""
        for first in range(0, len(manifests), 500):
            items = {"apiVersion": "v1", "kind": "List", "items": manifests[first : first + 500]}
            self.kubectl("create", "--validate=false", "-f-", input=json.dumps(items))

    def clear(self, *kinds):
        for path in ("namespaces/default/pods", "namespaces/default/events", *kinds):
            self.kubectl("delete", f"--raw=/api/v1/{path}?gracePeriodSeconds=0")

    def nodes_by_pod(self):
        """Once the scheduler has decided on every pod. One that it turned down has None."""

        def decided():
            pods = json.loads(self.kubectl("get", "--raw=/api/v1/pods").stdout)["items"]
            assert all(each["status"].get("conditions") for each in pods)
            return {each["metadata"]["name"]: each["spec"].get("nodeName") for each in pods}

        return eventually(decided, seconds=300)

    def replay(self, nodes, pods, scheduler_of_others="aliquot"):
        """The percentage of the GPUs that a trace's pods get."""
        self.create([paper_node(node.name, node.inventory, node.host) for node in nodes])
        needs_bare = scheduler_of_others != "aliquot"
        bare = self.bare_scheduler() if needs_bare else contextlib.nullcontext()
        with self.control(), self.our_scheduler(), bare:
            self.create([traced_pod(f"p{n}", p, scheduler_of_others) for n, p in enumerate(pods)])
            placed = self.nodes_by_pod()
        self.clear("nodes")
        given = sum(each.gpu_milli for number, each in enumerate(pods) if placed[f"p{number}"])
        return given / sum(len(node.inventory.gpus) for node in nodes) / 10

    @contextlib.contextmanager
    def _scheduler(self, name, config):
        path = self.plane.folder / f"{name}.yaml"
        path.write_text(config)
        command = ("kube-scheduler", f"--config={path}", "--secure-port=0", "-v=2")
        with self._running(name, *command) as scheduler:
            ready = "successfully acquired lease" if name == "ours" else "Caches populated"
            eventually(lambda: ready in scheduler.log.read_text())
            yield scheduler

    @contextlib.contextmanager
    def _running(self, name, *command):
        service = self.plane.place.start(name, *command)
        try:
            yield service
        finally:
            service.stop(signal.SIGTERM)
            service.log.replace(service.log.with_suffix(".ended"))

    def _manifests(self, *arguments):
        return self.plane.place.run("aliquot", "manifests", *arguments).stdout


def seconds_of_binds(scheduler):
    """When each pod was bound, by the scheduler's log."""
    times = (datetime.strptime(t, "%H:%M:%S.%f") for t in _BOUND.findall(scheduler.log.read_text()))
    return [(moment - datetime.min).total_seconds() for moment in times]
