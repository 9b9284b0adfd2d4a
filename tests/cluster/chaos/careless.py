"""A tenant that does whatever once harmed a node or the cluster, in a namespace of its own."""

from contextlib import suppress
from functools import partial

from aliquot.cli.options import AGENT_PORT, CONTROL_PORT
from aliquot.model.names import DEFAULT_NAMESPACE
from tests.cluster.chaos import careless_pods
from tests.cluster.chaos.api import NotNowError
from tests.cluster.chaos.careless_pods import GREW, NAMESPACE, SCRIBBLING
from tests.cluster.chaos.faults import Fault
from tests.cluster.chaos.parts import PATIENCE_SECONDS
from tests.cluster.chaos.tenants import RESIDENT
from tests.support.builders import pod
from tests.support.commands import eventually
from tests.support.odd_objects import with_deep_managed_fields
from tests.support.probe import MIB

OWN = f"/api/v1/namespaces/{NAMESPACE}"
_PORTS = {"agent": AGENT_PORT, "control": CONTROL_PORT}


class HarmError(Exception):
    """Unlike a failed assertion, it is not tried again."""


class Careless:
    def __init__(self, cluster, api):
        self._cluster = cluster
        self._api = api
        cluster.create_namespace(NAMESPACE)
        self._token = cluster.kubectl("create", "token", "default", "-n", NAMESPACE).stdout.strip()
        cluster.apply(careless_pods.odd_quota())
        deep = with_deep_managed_fields(pod("deep"))
        cluster.kubectl("create", f"--raw={OWN}/pods", "-f-", input=deep)
        self._scribblers = list(map(careless_pods.scribbler, cluster.nodes))
        self._fitting = [*self._scribblers, *careless_pods.at_the_limits()]
        _patiently(partial(self._keep, [*self._fitting, *careless_pods.fitting_nowhere()]))

    def lane(self):
        acts = {
            "sends pods past the limits": self._go_past_the_limits,
            "replaces its pods that fit nowhere": self._replace_waiting_pods,
            "appends to and locks its files": partial(_patiently, self._scribble),
            "reads the servers' ports": partial(_patiently, self._read_ports),
        }
        return [
            Fault(f"a careless tenant {name}", lambda dice, act=act: act())
            for name, act in acts.items()
        ]

    def pods(self):
        return self._api.pods(NAMESPACE)

    def assert_harms_nobody(self):
        """At rest: its own pods are where they belong, and a neighbour's overflow is ended."""
        _patiently(self._scribble)
        _patiently(self._assert_only_what_fits_has_started)
        overflow = self._cluster.unlimited_probe(RESIDENT.name).start()
        overflow.send("cuMemAlloc_v2", "&", 12000 * MIB)
        eventually(lambda: overflow.process.poll() is not None)
        overflow.process.communicate()
        assert overflow.process.returncode == 137

    def _create(self, manifest):
        self._api.call("POST", f"{OWN}/pods", manifest)

    def _keep(self, manifests):
        """A kubelet may fail any of them while its agent is away."""
        pods = self.pods()
        for manifest in manifests:
            name = _name(manifest)
            if name not in pods:
                self._create(manifest)
            elif pods[name]["status"]["phase"] == "Failed":
                self._api.call("DELETE", f"{OWN}/pods/{name}")
                raise NotNowError(f"{name} has failed")

    def _assert_only_what_fits_has_started(self):
        self._keep(self._fitting)
        pods = self.pods()
        for name in map(_name, self._fitting):
            status = pods[name]["status"]
            first = (
                status.get("initContainerStatuses") or status.get("containerStatuses") or [{}]
            )[0]
            assert first.get("containerID"), f"{name} has not started: {status}"
        for name in map(_name, careless_pods.fitting_nowhere()):
            assert pods[name]["status"].get("conditions", [{}])[0].get("reason") == "Unschedulable"

    def _replace_waiting_pods(self):
        for manifest in careless_pods.fitting_nowhere():
            with suppress(NotNowError):
                self._api.call("DELETE", f"{OWN}/pods/{_name(manifest)}")
            _patiently(partial(self._keep, [manifest]))

    def _scribble(self):
        self._keep(self._scribblers)
        for name in map(_name, self._scribblers):
            log = self._api.text(f"{OWN}/pods/{name}/log")
            if GREW in log:
                raise HarmError(f"{name} made a file under /.aliquot grow")
            assert SCRIBBLING in log, log

    def _go_past_the_limits(self):
        for manifest, reason in careless_pods.past_the_limits():
            _patiently(partial(self._assert_refused, manifest, reason))

    def _assert_refused(self, manifest, reason):
        try:
            self._create(manifest)
        except NotNowError as refusal:
            assert reason in str(refusal) and "failed calling webhook" not in str(refusal)
        else:
            raise HarmError(f"{_name(manifest)} was admitted")

    def _read_ports(self):
        """With the token of its own account, and with none."""
        for server in self._api.pods(DEFAULT_NAMESPACE).values():
            port = _PORTS.get(server["metadata"]["labels"]["app.kubernetes.io/component"])
            if port is None:
                continue
            address = server["status"].get("podIP"), port
            assert address[0] and self._api.ask(address, "/healthz")[0] == 200
            for path in ("/metrics", "/usage"):
                for token in (None, self._token):
                    status, text = self._api.ask(address, path, token)
                    if status < 400 or RESIDENT.name in text:
                        raise HarmError(f"{address} showed {path} to a tenant: {text[:300]}")


def _name(manifest):
    return manifest["metadata"]["name"]


def _patiently(act):
    def attempt():
        act()
        return True

    eventually(attempt, PATIENCE_SECONDS)
