"""A real etcd and API server in a network of their own, which has no route out.

They take the longest to start, so test modules borrow them in turn. Between two modules etcd is
put back as it was at the start, which no finalizer or webhook can hold up.
"""

import contextlib
import os
import secrets
import shutil
import ssl
import subprocess
import sys
from base64 import b64decode, b64encode
from pathlib import Path

import httpx2
import pytest
import trustme

from aliquot.kube.decoding import decode_object
from tests.cluster.sandbox.isolation import Place, in_network_of, own_namespaces
from tests.support import downloads
from tests.support.commands import eventually

API_ADDRESS = "192.0.2.1"
SERVICES, API_SERVICE = "198.51.100.0/24", "198.51.100.1"
SERVER = "https://127.0.0.1:6443"
_ETCD = "http://127.0.0.1:2379"
# The server makes these for itself, and may do so after it has said that it is ready.
_ITS_OWN_OBJECTS = (
    "/api/v1/namespaces/kube-node-lease",
    "/api/v1/namespaces/kube-system/configmaps/extension-apiserver-authentication",
    "/apis/discovery.k8s.io/v1/namespaces/default/endpointslices/kubernetes",
    "/apis/flowcontrol.apiserver.k8s.io/v1/flowschemas/catch-all",
)
_ITS_HEARTBEATS = (b"/registry/masterleases/", b"/registry/leases/kube-system/apiserver-")


def skip_unless_possible():
    if os.geteuid() != 0:
        pytest.skip("the tests on real Kubernetes, which need root")
    trial = ["unshare", "--mount", "--net", "--pid", "--cgroup", "--fork", "true"]
    if not shutil.which("unshare") or subprocess.run(trial, capture_output=True).returncode:
        pytest.skip("the tests on real Kubernetes, which need to make namespaces with unshare")
    if not any(os.access(f"/sys/fs/cgroup/{sub}cgroup.procs", os.W_OK) for sub in ("", "pids/")):
        pytest.skip("the tests on real Kubernetes, which need writable cgroups")


@contextlib.contextmanager
def running_api_server(folder, *flags):
    skip_unless_possible()
    server = ApiServer(folder)
    with contextlib.closing(server.place):
        server.start(flags)
        yield server


class ApiServer:
    def __init__(self, folder):
        self.folder = folder
        self.authority = trustme.CA()
        self.admin_token = secrets.token_hex(16)
        tools = downloads.container_tools()
        self.busybox = tools / "bin/busybox"
        folders = [
            *(downloads.kubernetes() / "bin", tools / "usr/bin", tools / "usr/sbin"),
            *(Path(sys.executable).parent, downloads.nvidia_smi().parent),
            downloads.helm().parent,
        ]
        environment = {
            "PATH": os.pathsep.join([*map(str, folders), os.environ["PATH"]]),
            "LIBMOUNT_UTAB": str(folder / "utab"),
            "GOGC": "300",  # Less garbage collection: CPU is scarcer than memory here.
            # Over a websocket, one ping that a busy machine sends late breaks a long exec for good.
            "KUBECTL_REMOTE_COMMAND_WEBSOCKETS": "false",
        }
        self.place = Place(own_namespaces("--net"), environment, folder, "cluster")

    def start(self, flags=()):
        self.gates = [flag for flag in flags if flag.startswith("--feature-gates=")]
        self._make_network()
        self._write_credentials()
        self._start_etcd()
        self._http = self.client()  # It keeps its connections, which saves a handshake a call.
        key = self.folder / "tls.key"
        self.service = self.place.start(
            "api-server",
            *("kube-apiserver", f"--etcd-servers={_ETCD}", f"--advertise-address={API_ADDRESS}"),
            *(f"--tls-cert-file={self.folder}/tls.crt", f"--tls-private-key-file={key}"),
            f"--client-ca-file={self.folder}/ca.crt",
            *(f"--token-auth-file={self.folder}/tokens.csv", "--authorization-mode=RBAC"),
            *(f"--service-account-key-file={key}", f"--service-account-signing-key-file={key}"),
            *("--service-account-issuer=https://cluster.invalid", "--allow-privileged"),
            f"--service-cluster-ip-range={SERVICES}",
            # The controller that would remove these taints is off, or it would evict during tests.
            "--disable-admission-plugins=TaintNodesByCondition",
            "--kubelet-preferred-address-types=InternalIP",
            *flags,
        )
        self.wait_until_ready()
        with self._etcd() as call:
            self._at_the_start = _stored(call)

    def wait_until_ready(self):
        eventually(lambda: all(map(self._fetch, ("/readyz", *_ITS_OWN_OBJECTS))), seconds=180)

    def reset(self):
        """For when all its clients have ended. One of them may have left it down."""
        with self._etcd() as call:
            now = _stored(call)
            for key in now.keys() - self._at_the_start.keys():
                call("deleterange", key=key)
            for key, value in self._at_the_start.items():
                if now.get(key) != value:
                    call("put", key=key, value=value)
        if self.service.has_ended:
            self.service.start()
        self.wait_until_ready()
        # The kernel takes its time to remove the networks of pods.
        eventually(lambda: "veth" not in self.ip("link").stdout)

    def ip(self, *arguments):
        return self.place.run(self.busybox, "ip", *arguments)

    def add_address(self, address):
        if f" {address}/" not in self.ip("address").stdout:
            self.ip("address", "add", f"{address}/32", "dev", "nowhere")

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
        return decode_object(self._fetch(path, **query))

    def _fetch(self, path, **query):
        with in_network_of(self.place):
            try:
                return self._http.get(path, params=query).raise_for_status().content
            except httpx2.HTTPError as error:
                raise AssertionError(f"cannot read {path}: {error!r}") from error

    def _make_network(self):
        """The addresses sit on a bridge with no ports, since not every kernel has dummy links."""
        self.ip("link", "add", "nowhere", "type", "bridge")
        for link in ("lo", "nowhere"):
            self.ip("link", "set", link, "up")
        self.add_address(API_ADDRESS)
        self.ip("route", "add", SERVICES, "dev", "nowhere")

    def _write_credentials(self):
        certificate = self.authority.issue_cert("127.0.0.1", "api.test", API_SERVICE)
        self.authority.cert_pem.write_to_path(self.folder / "ca.crt")
        certificate.cert_chain_pems[0].write_to_path(self.folder / "tls.crt")
        certificate.private_key_pem.write_to_path(self.folder / "tls.key")
        (self.folder / "tokens.csv").write_text(f"{self.admin_token},admin,admin,system:masters\n")

    def _start_etcd(self):
        data = self.folder / "etcd"
        data.mkdir()
        self.place.run("mount", "-t", "tmpfs", "-o", "mode=700", "tmpfs", data)
        self.etcd = self.place.start(
            "etcd",
            *("etcd", f"--data-dir={data}", "--listen-peer-urls=http://127.0.0.1:2380"),
            *(f"--listen-client-urls={_ETCD}", f"--advertise-client-urls={_ETCD}"),
        )

    @contextlib.contextmanager
    def _etcd(self):
        """Yields a function that calls its JSON gateway, which takes and gives base64."""

        def call(method, **body):
            return http.post(f"/v3/kv/{method}", json=body).raise_for_status().json()

        with (
            in_network_of(self.place),
            httpx2.Client(base_url=_ETCD, trust_env=False, timeout=60) as http,
        ):
            yield call


def _stored(call):
    first, end = (b64encode(key).decode() for key in (b"/registry/", b"/registry0"))
    stored = {pair["key"]: pair["value"] for pair in call("range", key=first, range_end=end)["kvs"]}
    return {key: it for key, it in stored.items() if not b64decode(key).startswith(_ITS_HEARTBEATS)}
