"""aliquot on a real Kubernetes, installed as `docs/cluster.md` describes."""

import contextlib
import json
import os
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path
from urllib.parse import quote

import pytest
import yaml

from aliquot.cli.options import AGENT_PORT, CONTROL_PORT
from aliquot.model.names import ASSIGNMENT_ANNOTATION, DEFAULT_NAMESPACE, SEAT
from tests.cluster.sandbox.control_plane import ControlPlane
from tests.cluster.sandbox.images import build_tenant_image
from tests.cluster.sandbox.isolation import Cgroups
from tests.cluster.sandbox.node import Node
from tests.support import downloads
from tests.support.builders import IMAGE, namespace, pod
from tests.support.commands import MONITORING, eventually
from tests.support.probe import Probe

DRIVER = "/var/lib/driver"


@contextlib.contextmanager
def running_cluster(folder, gpus_by_node, config=None, profiles=None, guard_only=False):
    """Every program's log is in `folder`."""
    _skip_unless_possible()
    image = build_tenant_image(folder)
    with contextlib.ExitStack() as stack:
        cgroups = Cgroups(f"aliquot-test-{os.getpid()}-{folder.name}")
        stack.callback(cgroups.remove)
        plane = ControlPlane(folder)
        nodes = []
        # The control plane holds the PID namespace, so closing it first ends everything.
        stack.callback(lambda: [part.place.close() for part in (plane, *nodes)])
        plane.start()
        for number, name in enumerate(gpus_by_node, start=1):
            nodes.append(Node(plane, cgroups, name, number))
            nodes[-1].start(image)
        cluster = Cluster(plane, nodes)
        if guard_only:
            cluster.install_guard(gpus_by_node)
        else:
            cluster.install(gpus_by_node, config or {}, profiles)
        yield cluster


def _skip_unless_possible():
    if os.geteuid() != 0:
        pytest.skip("the tests on real Kubernetes, which need root")
    trial = ["unshare", "--mount", "--net", "--pid", "--cgroup", "--fork", "true"]
    if not shutil.which("unshare") or subprocess.run(trial, capture_output=True).returncode:
        pytest.skip("the tests on real Kubernetes, which need to make namespaces with unshare")
    if not any(os.access(f"/sys/fs/cgroup/{sub}cgroup.procs", os.W_OK) for sub in ("", "pids/")):
        pytest.skip("the tests on real Kubernetes, which need writable cgroups")


class Cluster:
    def __init__(self, plane, nodes):
        self.plane = plane
        self.kubectl = plane.kubectl
        self.nodes = {node.name: node for node in nodes}
        self.agents = {}

    def install(self, gpus_by_node, config, profiles):
        folder, place = self.plane.folder, self.plane.place
        sharing = [f"--device-plugin-configmap={DEFAULT_NAMESPACE}/profiles"] * bool(profiles)
        self.apply(self._manifests("accounts", *sharing))
        if profiles:
            head = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "profiles"}}
            data = {name: yaml.safe_dump(profile) for name, profile in profiles.items()}
            self.apply(head | {"data": data}, "-n", DEFAULT_NAMESPACE)
        as_control, as_agent = map(self._kubeconfig_of, ("aliquot-control", "aliquot-agent"))
        configured = self._register(config)
        self.control = place.start(
            "control", "aliquot", "control", configured, as_control, f"--tls-dir={folder}"
        )
        (folder / "scheduler.yaml").write_text(self._manifests("scheduler", as_control))
        self.scheduler = place.start(
            "scheduler", "kube-scheduler", f"--config={folder}/scheduler.yaml", "--secure-port=0"
        )
        for node in self.nodes.values():
            node.wait_until_ready()
            self._start_agent(node, gpus_by_node[node.name], as_agent, *sharing)
        self.wait_until_serving()

    @contextlib.contextmanager
    def second_replica(self):
        """With a host name of its own. It gets the webhook's calls, as through a Service."""
        folder, place = self.plane.folder, self.plane.place
        rename = f'{self.plane.busybox} hostname second && exec "$@"'
        elsewhere = ("unshare", "--uts", "sh", "-c", rename, "sh")
        flags = (self._kubeconfig_of("aliquot-control"), "--extender-port=8889")
        (folder / "second.yaml").write_text(self._manifests("scheduler", *flags))
        control = place.start(
            *("second-control", *elsewhere, "aliquot", "control", *flags, f"--tls-dir={folder}"),
            *(f"--config={folder}/config.yaml", "--webhook-port=8444", "--http-port=8890"),
        )
        scheduler = place.start(
            *("second-scheduler", *elsewhere, "kube-scheduler"),
            *(f"--config={folder}/second.yaml", "--secure-port=0"),
        )
        config = yaml.safe_load((folder / "config.yaml").read_text())
        eventually(lambda: self.fetch("127.0.0.1:8890/readyz"))
        self._register(config, webhook_port=8444)
        try:
            yield control
        finally:
            self._register(config)
            scheduler.stop(signal.SIGTERM)
            control.stop(signal.SIGTERM)
            self.wait_until_serving()

    def bind_behind_the_books(self, name, node, assignment):
        """As a leader does that was paused between its decision and its call."""
        metadata = {"name": name, "annotations": {ASSIGNMENT_ANNOTATION: assignment}}
        binding = {"apiVersion": "v1", "kind": "Binding", "metadata": metadata}
        self.kubectl(
            *("create", f"--raw=/api/v1/namespaces/default/pods/{name}/binding", "-f-"),
            self._kubeconfig_of("aliquot-control"),
            input=json.dumps(binding | {"target": {"name": node}}),
        )

    def install_guard(self, gpus_by_node):
        self.apply(self._manifests("guard-only"))
        (self.plane.folder / "config.yaml").write_text("{}")
        flags = ("--guard-only", f"--config={self.plane.folder}/config.yaml")
        for node in self.nodes.values():
            node.wait_until_ready()
            self._start_agent(
                node, gpus_by_node[node.name], self._kubeconfig_of("aliquot-agent"), *flags
            )
            eventually(lambda node=node: self.http_get(node.name, "readyz"))

    def configure(self, config):
        self.control.stop(signal.SIGTERM)
        self._register(config)
        self.control.start()
        self.wait_until_serving()
        fraction = pod(nvidia=0.5)
        is_ours = config.get("nvidiaGpu") != "ignore"
        eventually(
            lambda: is_ours != self.apply(fraction, "--dry-run=server", check=False).returncode
        )

    def set_profiles(self, texts):
        patch = json.dumps({"data": texts})
        self.kubectl("patch", "configmap/profiles", "-n", DEFAULT_NAMESPACE, "-p", patch)

    def _register(self, config, webhook_port=8443):
        folder = self.plane.folder
        (folder / "config.yaml").write_text(yaml.safe_dump(config))
        configured = f"--config={folder}/config.yaml"
        webhook = (f"--url=https://127.0.0.1:{webhook_port}", f"--ca-file={folder}/ca.crt")
        self.apply(self._manifests("admission", configured, *webhook))
        return configured

    def _manifests(self, *arguments):
        return self.plane.place.run("aliquot", "manifests", *arguments).stdout

    def _kubeconfig_of(self, account, where=DEFAULT_NAMESPACE):
        token = self.kubectl("create", "token", account, "-n", where).stdout.strip()
        return f"--kubeconfig={self.plane.write_kubeconfig(account, token)}"

    def _start_agent(self, node, gpus, *flags):
        """The agent sees the driver only through a mount, as it does in a pod."""
        mounted = node.folder / "driver-root"
        cards = (gpu if gpu.startswith("--") else f"--gpu={gpu}" for gpu in gpus)
        node.place.run("aliquot", "sim", *cards, f"--install={DRIVER}")
        mounted.mkdir()
        node.place.run("mount", "--bind", DRIVER, mounted)
        paths = (f"--driver-root={mounted}", f"--cdi-spec={mounted}/cdi.json")
        self.agents[node.name] = node.place.start(
            "agent", "aliquot", "agent", *flags, *paths, f"--http-host={node.address}"
        )

    def start_other_plugin(self, node, resource, replicas):
        program = Path(__file__).with_name("other_plugin.py")
        command = (sys.executable, "-P", program, f"{DRIVER}/cdi.json", resource, replicas)
        plugin = self.nodes[node].place.start("other-plugin", *command)
        allocatable = ("get", "node", node, "-ojsonpath={.status.allocatable}")
        eventually(lambda: f'"{resource}":"{replicas}"' in self.kubectl(*allocatable).stdout)
        return plugin

    def wait_until_serving(self):
        def ready():
            nodes = self.inspect()["nodes"]
            assert [node["withheld"] for node in nodes] == [None] * len(self.nodes)
            for node in self.get("nodes")["items"]:
                assert node["status"]["allocatable"].get(SEAT, "0") != "0"
            trial = self.apply(pod(memory="1Gi"), "--dry-run=server", "-ojson", check=False)
            return SEAT in trial.stdout or "no access" in trial.stderr

        eventually(ready)

    def apply(self, manifests, *flags, check=True):
        if isinstance(manifests, list):
            manifests = {"apiVersion": "v1", "kind": "List", "items": manifests}
        text = manifests if isinstance(manifests, str) else json.dumps(manifests)
        text = re.sub(r"example\.com/\w+", IMAGE, text)
        return self.kubectl("apply", "-f-", *flags, input=text, check=check)

    def get(self, *arguments):
        return json.loads(self.kubectl("get", *arguments, "-ojson").stdout)

    def wait_running(self, count, *selection):
        """The running pods, once there are exactly `count`."""

        def running():
            pods = self.get("pods", *selection)["items"]
            found = [
                pod
                for pod in pods
                if pod["status"]["phase"] == "Running"
                and "deletionTimestamp" not in pod["metadata"]
            ]
            assert len(found) == count, self.kubectl("get", "events", "-A").stdout[-3000:]
            return found

        return eventually(running, seconds=90)

    def events(self, name):
        found = self.get("events", f"--field-selector=involvedObject.name={name}")["items"]
        return "\n".join(event["message"] for event in found)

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
        command = place.enter(
            "env", f"LD_LIBRARY_PATH={DRIVER}/usr/lib64", self.plane.folder / "probe"
        )
        return Probe(command, place.environment)

    def inject(self, node, *faults):
        flags = (f"--fault={fault}" for fault in faults)
        self.nodes[node].place.run("aliquot", "sim", *flags, f"--into={DRIVER}")

    def address_of(self, node):
        """Of its agent, or with None of `control`."""
        return f"{self.nodes[node].address}:{AGENT_PORT}" if node else f"127.0.0.1:{CONTROL_PORT}"

    def fetch(self, url):
        return self.plane.place.run(self.plane.busybox, "wget", "-qO-", url).stdout

    def http_get(self, node, path):
        return self.fetch(f"{self.address_of(node)}/{path}")

    def metrics(self, node):
        return self.http_get(node, "metrics")

    def start_prometheus(self):
        """Returns a function that gives a query's values."""
        folder = self.plane.folder
        for name in ("alerts.yaml", "recording.yaml"):
            (folder / name).write_text(
                (MONITORING / name).read_text().replace("interval: 1m", "interval: 1s")
            )
        targets = [self.address_of(node) for node in (None, *self.nodes)]
        config = {
            "global": {"scrape_interval": "1s"},
            "rule_files": ["alerts.yaml", "recording.yaml"],
            "scrape_configs": [{"job_name": "aliquot", "static_configs": [{"targets": targets}]}],
        }
        (folder / "prometheus.yaml").write_text(yaml.safe_dump(config))
        self.plane.place.start(
            *("prometheus", downloads.prometheus() / "prometheus"),
            *(f"--config.file={folder}/prometheus.yaml", f"--storage.tsdb.path={folder}/series"),
        )

        def query(expression):
            answer = json.loads(
                self.fetch(f"127.0.0.1:9090/api/v1/query?query={quote(expression)}")
            )
            return [float(result["value"][1]) for result in answer["data"]["result"]]

        return query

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
        return self._kubeconfig_of("viewer", name)

    def assert_books_equal_live_pods(self):
        live = {
            pod["metadata"]["uid"]: (pod["spec"]["nodeName"], json.loads(assignment)["slices"])
            for pod in self.get("pods", "-A")["items"]
            if (assignment := pod["metadata"].get("annotations", {}).get(ASSIGNMENT_ANNOTATION))
            and pod["status"]["phase"] not in ("Succeeded", "Failed")
        }
        booked = {
            uid: (node, assignment["slices"])
            for node, pods in json.loads(self.fetch("127.0.0.1:8888/books")).items()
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
        self.kubectl("delete", kinds, "--all", "-A", "--now", "--wait=false")
        eventually(lambda: not self.get("pods", "-A")["items"])
        self.kubectl("delete", "events", "--all", "--wait=false")
        eventually(self.assert_books_equal_live_pods)
