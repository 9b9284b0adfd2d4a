"""aliquot on a real Kubernetes, installed as `docs/admin/install.md` describes."""

import contextlib
import functools
import json
import os
import re
import shutil
import sys
from pathlib import Path

import httpx2
import yaml

from aliquot.cli.options import AGENT_PORT, CONTROL_PORT, EXTENDER_PORT
from aliquot.kube.lease import Term
from aliquot.kube.objects import live_node
from aliquot.model.installation import METRICS_READER
from aliquot.model.names import (
    ASSIGNMENT_ANNOTATION,
    DEFAULT_NAMESPACE,
    NODE_LABEL,
    SEAT,
)
from tests.cluster.sandbox.control_plane import LEASE
from tests.cluster.sandbox.images import build_tenant_image
from tests.cluster.sandbox.isolation import Cgroups, in_network_of
from tests.cluster.sandbox.node import DRIVER, Node
from tests.cluster.sandbox.product_image import ProductImages
from tests.cluster.sandbox.release import Release, merged
from tests.cluster.sandbox.servers import Container, Replica
from tests.support.builders import IMAGE, namespace, pod
from tests.support.commands import eventually
from tests.support.once import filled_once
from tests.support.probe import Probe


@contextlib.contextmanager
def running_cluster(plane, gpus_by_node, config=None, profiles=None, guard_only=False, values=None):
    """With the chart installed and every node labelled. `scope` is `all`, unless `config` says."""
    with empty_cluster(plane, gpus_by_node) as cluster:
        cluster.install(merged({"guardOnly": bool(guard_only)}, values or {}), config, profiles)
        yield cluster


@contextlib.contextmanager
def empty_cluster(plane, gpus_by_node):
    """Its nodes have drivers and our images. Pods' logs are in the plane's folder, in NODE/log."""
    with contextlib.ExitStack() as stack:
        stack.callback(_remove_images, plane.folder)
        cgroups = Cgroups(f"aliquot-test-{os.getpid()}-{plane.folder.name}")
        stack.callback(cgroups.remove)
        nodes = []
        # The control plane holds the PID namespace, so closing it first ends everything.
        stack.callback(lambda: [part.place.close() for part in (plane, *nodes)])
        plane.start_controllers()
        images = ProductImages(plane)
        archives = list(_usual_images(plane, images).glob("*.tar"))
        for number, (name, gpus) in enumerate(gpus_by_node.items(), start=1):
            nodes.append(Node(plane, cgroups, name, number))
            nodes[-1].start(images.seed, *archives)
            nodes[-1].install_driver(gpus)
        plane.wait_for_controllers()
        for node in nodes:
            node.wait_until_ready()
        plane.route_services(nodes[0].name)
        yield Cluster(plane, nodes, images)


def _usual_images(plane, images):
    """Their folder. They are built once for each API server."""
    folder = plane.api_server.folder / "images"
    return filled_once(folder, lambda: (build_tenant_image(folder), images.build(folder=folder)))


def _remove_images(folder):
    """They are hundreds of MiB for each node, and only the logs tell of a failure."""
    for store in folder.glob("*/lib/containerd"):
        shutil.rmtree(store, ignore_errors=True)
    for archive in folder.glob("*.tar"):
        archive.unlink()


def with_test_image(manifest):
    """In place of the examples' images, since no registry can be reached."""
    return re.sub(r"example\.com/\w+(:1)?|debian:12-slim", IMAGE, manifest)


class Cluster:
    def __init__(self, plane, nodes, images):
        self.plane = plane
        self.kubectl = plane.kubectl
        self.images = images
        self.nodes = {node.name: node for node in nodes}
        self.release = Release(plane, nodes[0].name)
        oldest = self._replica(0)
        self.control, self.scheduler = oldest.control, oldest.scheduler
        self.agents = {name: self._agent(name) for name in self.nodes}

    @property
    def replicas(self):
        return [self._replica(number) for number in range(len(self.release.pods("control")))]

    def leader(self):
        def find_pod():
            name = Term(self.plane.read(LEASE)["spec"].get("holderIdentity", "")).host
            pods = self.release.pods("control")
            return next((each for each in pods if each["metadata"]["name"] == name), None)

        return Replica(self.nodes, self.plane, find_pod)

    def _replica(self, number):
        def find_pod():
            return next(iter(self.release.pods("control")[number:]), None)

        return Replica(self.nodes, self.plane, find_pod)

    def _agent(self, node):
        def find_pod():
            here = self.release.pods("agent", f"spec.nodeName={node}")
            return next(iter(here), None)

        return Container(self.nodes, self.plane, find_pod, "agent")

    def install(self, values, config=None, profiles=None):
        values = merged(values, {"config": {"scope": "all", **(config or {})}})
        if profiles:
            source = {"configMap": f"{DEFAULT_NAMESPACE}/profiles"}
            values = merged(values, {"agent": {"devicePluginConfig": source}})
            head = {"apiVersion": "v1", "kind": "ConfigMap"}
            metadata = {"name": "profiles", "namespace": DEFAULT_NAMESPACE}
            data = {name: yaml.safe_dump(profile) for name, profile in profiles.items()}
            self.apply([namespace(DEFAULT_NAMESPACE), head | {"metadata": metadata, "data": data}])
        self.kubectl("label", "nodes", "--all", f"{NODE_LABEL}=true")
        self.release.install(values)
        self._wait_for_release()

    def upgrade(self, **changes):
        self.release.upgrade(**changes)
        self._wait_for_release()

    def _wait_for_release(self):
        self.release.wait_until_rolled_out()
        if not self.release.values.get("guardOnly"):
            self.wait_until_serving()

    @contextlib.contextmanager
    def second_replica(self):
        """Yields its `control`. Afterwards one is left, which may be either."""
        self.upgrade(control={"replicas": 2})
        try:
            yield self.replicas[1].control
        finally:
            self.upgrade(control={"replicas": 1})

    def bind_behind_the_books(self, name, node, assignment):
        """As a leader does that was paused between its decision and its call."""
        metadata = {"name": name, "annotations": {ASSIGNMENT_ANNOTATION: assignment}}
        binding = {"apiVersion": "v1", "kind": "Binding", "metadata": metadata}
        self.kubectl(
            *("create", f"--raw=/api/v1/namespaces/default/pods/{name}/binding", "-f-"),
            self.kubeconfig_of("aliquot-control"),
            input=json.dumps(binding | {"target": {"name": node}}),
        )

    def configure(self, config):
        self.upgrade(config={"scope": "all", **config})
        fraction = pod(nvidia=0.5)
        is_ours = config.get("nvidiaGpu") != "ignore"
        eventually(
            lambda: is_ours != self.apply(fraction, "--dry-run=server", check=False).returncode
        )

    def set_profiles(self, texts):
        patch = json.dumps({"data": texts})
        self.kubectl("patch", "configmap/profiles", "-n", DEFAULT_NAMESPACE, "-p", patch)

    def token_of(self, account, where, *flags):
        return self.kubectl("create", "token", account, "-n", where, *flags).stdout.strip()

    def kubeconfig_of(self, account, where=DEFAULT_NAMESPACE):
        return f"--kubeconfig={self.plane.write_kubeconfig(account, self.token_of(account, where))}"

    def load_python_image(self, name):
        """Onto every node. It has only the interpreter and its standard library."""
        archive = self.images.build_python(name)
        for node in self.nodes.values():
            node.load_image(archive)

    def start_other_plugin(self, node, resource, replicas):
        program = Path(__file__).with_name("other_plugin.py")
        command = (sys.executable, "-P", program, f"{DRIVER}/cdi.json", resource, replicas)
        plugin = self.nodes[node].place.start("other-plugin", *command)
        allocatable = ("get", "node", node, "-ojsonpath={.status.allocatable}")
        eventually(lambda: f'"{resource}":"{replicas}"' in self.kubectl(*allocatable).stdout)
        return plugin

    def wait_until_serving(self):
        def ready():
            assert self.leader().scheduler.pod
            nodes = self.plane.items("nodes")
            inventories = [it for node in nodes if (it := live_node(node).inventory)]
            assert [each.withheld for each in inventories] == [None] * len(self.nodes)
            for node in nodes:
                assert node["status"]["allocatable"].get(SEAT, "0") != "0"
            trial = self.apply(pod(memory="1Gi"), "--dry-run=server", "-ojson", check=False)
            return SEAT in trial.stdout or "no access" in trial.stderr

        eventually(ready, seconds=120)

    def apply(self, manifests, *flags, check=True):
        if isinstance(manifests, list):
            manifests = {"apiVersion": "v1", "kind": "List", "items": manifests}
        text = manifests if isinstance(manifests, str) else json.dumps(manifests)
        return self.kubectl("apply", "-f-", *flags, input=with_test_image(text), check=check)

    def get(self, *arguments):
        if len(arguments) == 1 and (core := re.fullmatch(r"(pod|node)/(.+)", arguments[0])):
            scope = "namespaces/default/" if core[1] == "pod" else ""
            return self.plane.read(f"/api/v1/{scope}{core[1]}s/{core[2]}")
        return json.loads(self.kubectl("get", *arguments, "-ojson").stdout)

    def wait_running(self, count, namespace="default", labels=""):
        """The running pods, once there are exactly `count`."""

        def running():
            pods = self.plane.items("pods", namespace, labels)
            found = [
                pod
                for pod in pods
                if pod["status"]["phase"] == "Running"
                and "deletionTimestamp" not in pod["metadata"]
            ]
            assert len(found) == count, f"{len(found)} pods run"
            return found

        try:
            return eventually(running, seconds=90)
        except AssertionError as error:
            error.add_note(self.kubectl("get", "events", "-A", check=False).stdout[-3000:])
            raise

    def events(self, name):
        found = self.plane.items("events", "default", fields=f"involvedObject.name={name}")
        return "\n".join(event.get("message", "") for event in found)

    def execute(self, target, *command, flags=(), check=True):
        return self.kubectl("exec", target, *flags, "--", *command, check=check)

    def total_mib(self, target, *flags):
        query = ("nvidia-smi", "--query-gpu=memory.total", "--format=csv,noheader,nounits")
        result = self.execute(target, *query, flags=(*flags, "--quiet"))
        assert result.stderr == ""
        return [int(line) for line in result.stdout.split()]

    def probe(self, target, *wrapper):
        command = self.plane.place.enter(
            "kubectl", "exec", "-i", target, "--", *wrapper, "/bin/probe"
        )
        return Probe(command, self.plane.place.environment)

    def unlimited_probe(self, target):
        return self.probe(target, "/old/no-preload", "--library-path", "/old:/usr/lib64")

    def host_probe(self, node):
        place = self.nodes[node].place
        program = _usual_images(self.plane, self.images) / "probe"
        command = place.enter("env", f"LD_LIBRARY_PATH={DRIVER}/usr/lib64", program)
        return Probe(command, place.environment)

    def inject(self, node, *faults):
        flags = (f"--fault={fault}" for fault in faults)
        self.nodes[node].place.run("aliquot", "sim", *flags, f"--into={DRIVER}")

    def address_of(self, node):
        """Of its agent, or with None of `control`."""
        if node:
            return f"{self.agents[node].pod['status']['podIP']}:{AGENT_PORT}"
        service = self.get("service/aliquot-control", "-n", DEFAULT_NAMESPACE)
        return f"{service['spec']['clusterIP']}:{CONTROL_PORT}"

    def fetch(self, url):
        return self.plane.place.run(self.plane.busybox, "wget", "-qO-", url).stdout

    def http_get(self, node, path):
        return self.fetch(f"{self.address_of(node)}/{path}")

    def https_get(self, node, path, headers=None):
        with in_network_of(self.plane.place):
            url = f"https://{self.address_of(node)}/{path}"
            return httpx2.get(url, headers=headers, verify=False, trust_env=False, timeout=60)

    @functools.cached_property
    def scraper_token(self):
        """Of an account that is set up as docs/admin/monitoring.md says."""
        self.kubectl("create", "serviceaccount", "prometheus")
        role = (f"--clusterrole={METRICS_READER}", "--serviceaccount=default:prometheus")
        self.kubectl("create", "clusterrolebinding", "prometheus", *role)
        return self.token_of("prometheus", "default")

    def metrics(self, node):
        answer = self.https_get(node, "metrics", {"Authorization": f"Bearer {self.scraper_token}"})
        assert answer.status_code == 200, answer.text
        return answer.text

    def inspect(self, *flags):
        return json.loads(self.kubectl("aliquot", "inspect", "-o", "json", *flags).stdout)

    def why(self, *arguments):
        result = self.kubectl("aliquot", "why", *arguments, check=False)
        assert result.returncode in (0, 1) and not result.stderr, result.stderr
        return result.stdout

    def create_namespace(self, name):
        self.apply(namespace(name))
        self.kubectl("create", "serviceaccount", "default", "-n", name, check=False)

    def viewer_of(self, name):
        """The flag for someone with Kubernetes' `view` role in that namespace alone."""
        binding = ("rolebinding", "viewer", "--clusterrole=view", f"--serviceaccount={name}:viewer")
        for creation in (("serviceaccount", "viewer"), binding):
            self.kubectl("create", *creation, "-n", name, check=False)
        return self.kubeconfig_of("viewer", name)

    def books(self, which="books"):
        asking = (self.plane.busybox, "wget", "-qO-", f"127.0.0.1:{EXTENDER_PORT}/{which}")
        return json.loads(self.leader().control.on_its_loopback(*asking).stdout)

    def assert_books_equal_live_pods(self):
        live = {
            pod["metadata"]["uid"]: (pod["spec"]["nodeName"], json.loads(assignment)["slices"])
            for pod in self.plane.items("pods")
            if (assignment := pod["metadata"].get("annotations", {}).get(ASSIGNMENT_ANNOTATION))
            and pod["status"]["phase"] not in ("Succeeded", "Failed")
        }
        booked = {
            uid: (node, assignment["slices"])
            for node, pods in self.books().items()
            for uid, assignment in pods.items()
        }
        assert booked == live
        for name, node in self.nodes.items():
            here = {uid for uid, (where, _) in live.items() if where == name}
            assert {path.name for path in node.place.path("/run/aliquot/pods").iterdir()} == here
            specs = node.place.path("/run/cdi").glob("aliquot_*.json")
            assert {path.name.split("_")[1] for path in specs} == here
        return True

    def clear(self):
        kinds = "deployments,statefulsets,daemonsets,replicasets,cronjobs,jobs,pods"
        tenants = "app.kubernetes.io/name!=aliquot"
        self.kubectl("delete", kinds, "-A", f"-l{tenants}", "--now", "--wait=false")
        eventually(lambda: not self.plane.items("pods", labels=tenants))
        self.kubectl("delete", "--raw=/api/v1/namespaces/default/events")
        eventually(self.assert_books_equal_live_pods)
