"""A real API server, controller manager and default scheduler, with no route out."""

import json
import os
import secrets
import ssl
import sys
from pathlib import Path

import httpx2
import trustme

from aliquot.kube.decoding import decode_object
from aliquot.model.names import DEFAULT_NAMESPACE, SCHEDULER
from tests.cluster.sandbox.isolation import HOLD, Place, in_network_of
from tests.support import downloads
from tests.support.commands import eventually

API_ADDRESS = "192.0.2.1"
SERVICES, API_SERVICE = "198.51.100.0/24", "198.51.100.1"
SERVER = "https://127.0.0.1:6443"
LEASE = f"/apis/coordination.k8s.io/v1/namespaces/{DEFAULT_NAMESPACE}/leases/{SCHEDULER}"


class ControlPlane:
    def __init__(self, folder):
        self.folder = folder
        tools = downloads.container_tools()
        self.busybox = tools / "bin/busybox"
        folders = [
            *(downloads.kubernetes() / "bin", tools / "usr/bin", tools / "usr/sbin"),
            *(Path(sys.executable).parent, downloads.nvidia_smi().parent),
            downloads.helm().parent,
        ]
        environment = {
            "PATH": os.pathsep.join([*map(str, folders), os.environ["PATH"]]),
            "HOME": str(folder),
            "KUBECONFIG": str(folder / "admin.kubeconfig"),
            "LIBMOUNT_UTAB": str(folder / "utab"),
        }
        unshare = [
            "unshare",
            "--mount",
            "--net",
            "--pid",
            "--uts",
            "--ipc",
            "--fork",
            "--mount-proc",
        ]
        command = [*unshare, "--kill-child", "bash", "-c", HOLD]
        self.place = Place(command, environment, folder, "cluster")

    def start_api_alone(self):
        self.add_address(API_ADDRESS)
        self._write_credentials()
        self._start_api_server()

    def start(self):
        self.start_api_alone()
        controller = [f"--kubeconfig={self.folder}/admin.kubeconfig", "--leader-elect=false"]
        self.place.start("default-scheduler", "kube-scheduler", *controller, "--secure-port=0")
        self.place.start(
            "controllers",
            *("kube-controller-manager", *controller, "--secure-port=0"),
            f"--service-account-private-key-file={self.folder}/tls.key",
            f"--root-ca-file={self.folder}/ca.crt",
            f"--flex-volume-plugin-dir={self.folder}/flex",
            "--controllers=*,-node-lifecycle-controller",
        )
        eventually(lambda: self.read("/api/v1/namespaces/default/serviceaccounts/default"))

    def route_services(self, node):
        """All nodes share one network, and so one kube-proxy."""
        nftables = downloads.nftables()
        self.place.run(self.busybox, "ip", "route", "add", SERVICES, "dev", "nowhere")
        self.place.start(
            *("proxy", "env", f"PATH={nftables}/usr/sbin:{self.place.environment['PATH']}"),
            f"LD_LIBRARY_PATH={nftables}/usr/lib/x86_64-linux-gnu",
            *(
                "kube-proxy",
                f"--kubeconfig={self.folder}/admin.kubeconfig",
                "--proxy-mode=nftables",
            ),
            *(f"--hostname-override={node}", "--oom-score-adj=0"),
            # Any other number would resize a table of the whole machine.
            "--conntrack-max-per-core=0",
        )

    def add_address(self, address):
        """The addresses sit on a bridge with no ports, since not every kernel has dummy links."""
        self.place.run(self.busybox, "ip", "link", "add", "nowhere", "type", "bridge", check=False)
        for link in ("lo", "nowhere"):
            self.place.run(self.busybox, "ip", "link", "set", link, "up")
        self.place.run(self.busybox, "ip", "address", "add", f"{address}/32", "dev", "nowhere")

    def kubectl(self, *arguments, **options):
        return self.place.run("kubectl", *arguments, **options)

    def client(self):
        """It reaches the cluster only within `in_network_of`."""
        return httpx2.Client(
            base_url=SERVER,
            verify=ssl.create_default_context(cafile=self.folder / "ca.crt"),
            headers={"Authorization": f"Bearer {self.admin_token}"},
            trust_env=False,
            timeout=60,
        )

    def read(self, path, **query):
        """For polling, which through kubectl would take much of the machine."""
        with in_network_of(self.place), self.client() as http:
            try:
                return decode_object(http.get(path, params=query).raise_for_status().content)
            except httpx2.HTTPError as error:
                raise AssertionError(f"cannot read {path}: {error!r}") from error

    def items(self, kind, namespace="", labels="", fields="", api="/api/v1"):
        """In every namespace, unless one is named."""
        path = f"{api}/namespaces/{namespace}/{kind}" if namespace else f"{api}/{kind}"
        return self.read(path, labelSelector=labels, fieldSelector=fields)["items"]

    def write_kubeconfig(self, name, token=None):
        """Without a token, the user `name` has a client certificate."""
        user = {"token": token}
        if not token:
            certificate = self._authority.issue_cert(f"{name}.test", common_name=name)
            certificate.private_key_and_cert_chain_pem.write_to_path(self.folder / f"{name}.pem")
            user = dict.fromkeys(("client-certificate", "client-key"), f"{name}.pem")
        cluster = {"server": SERVER, "certificate-authority": "ca.crt"}
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "test",
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": name, "user": user}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": name}}],
        }
        path = self.folder / f"{name}.kubeconfig"
        path.write_text(json.dumps(config))
        return path

    def _write_credentials(self):
        authority = self._authority = trustme.CA()
        certificate = authority.issue_cert("127.0.0.1", "api.test", API_SERVICE)
        authority.cert_pem.write_to_path(self.folder / "ca.crt")
        certificate.cert_chain_pems[0].write_to_path(self.folder / "tls.crt")
        certificate.private_key_pem.write_to_path(self.folder / "tls.key")
        self.admin_token = secrets.token_hex(16)
        (self.folder / "tokens.csv").write_text(f"{self.admin_token},admin,admin,system:masters\n")
        self.write_kubeconfig("admin", self.admin_token)

    def _start_api_server(self):
        data, etcd = self.folder / "etcd", "http://127.0.0.1:2379"
        data.mkdir()
        self.place.run("mount", "-t", "tmpfs", "-o", "mode=700", "tmpfs", data)
        self.place.start(
            "etcd",
            *("etcd", f"--data-dir={data}", "--listen-peer-urls=http://127.0.0.1:2380"),
            *(f"--listen-client-urls={etcd}", f"--advertise-client-urls={etcd}"),
        )
        key = self.folder / "tls.key"
        self.api_server = self.place.start(
            "api-server",
            *("kube-apiserver", f"--etcd-servers={etcd}", f"--advertise-address={API_ADDRESS}"),
            *(f"--tls-cert-file={self.folder}/tls.crt", f"--tls-private-key-file={key}"),
            f"--client-ca-file={self.folder}/ca.crt",
            *(f"--token-auth-file={self.folder}/tokens.csv", "--authorization-mode=RBAC"),
            *(f"--service-account-key-file={key}", f"--service-account-signing-key-file={key}"),
            *("--service-account-issuer=https://cluster.invalid", "--allow-privileged"),
            f"--service-cluster-ip-range={SERVICES}",
            # The controller that would remove these taints is off, or it would evict during tests.
            "--disable-admission-plugins=TaintNodesByCondition",
            "--kubelet-preferred-address-types=InternalIP",
        )
        self.wait_for_api_server()

    def wait_for_api_server(self):
        eventually(lambda: self.kubectl("get", "--raw=/readyz"), seconds=120)
