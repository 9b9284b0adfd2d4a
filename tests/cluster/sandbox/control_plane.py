"""One user's turn at an API server, with a real controller manager and scheduler if it wants.

It has a folder and processes of its own, and shares only the server's network.
"""

import contextlib
import json
import shutil

from aliquot.model.names import DEFAULT_NAMESPACE, SCHEDULER
from tests.cluster.sandbox.api_server import SERVER, running_api_server
from tests.cluster.sandbox.isolation import Place, own_namespaces
from tests.support import downloads
from tests.support.commands import eventually

LEASE = f"/apis/coordination.k8s.io/v1/namespaces/{DEFAULT_NAMESPACE}/leases/{SCHEDULER}"


@contextlib.contextmanager
def own_control_plane(folder, *flags):
    """For what runs outside tests/cluster, whose modules take the fixture `plane`."""
    (folder / "api").mkdir(parents=True)
    with (
        running_api_server(folder / "api", *flags) as server,
        contextlib.closing(ControlPlane(server, folder)) as plane,
    ):
        yield plane


class ControlPlane:
    def __init__(self, api_server, folder):
        self.api_server, self.folder = api_server, folder
        self.busybox, self.admin_token = api_server.busybox, api_server.admin_token
        self.client, self.read = api_server.client, api_server.read
        for name in ("ca.crt", "tls.crt", "tls.key"):
            shutil.copy(api_server.folder / name, folder)
        environment = api_server.place.environment | {
            "HOME": str(folder),
            "KUBECONFIG": str(self.write_kubeconfig("admin", self.admin_token)),
            "LIBMOUNT_UTAB": str(folder / "utab"),
        }
        command = ["nsenter", "--net", f"--target={api_server.place.pid}", *own_namespaces()]
        self.place = Place(command, environment, folder, "cluster")

    def close(self):
        self.place.close()

    def start_controllers(self):
        controller = [f"--kubeconfig={self.folder}/admin.kubeconfig", "--leader-elect=false"]
        controller += self.api_server.gates
        self.place.start("default-scheduler", "kube-scheduler", *controller, "--secure-port=0")
        self.place.start(
            "controllers",
            *("kube-controller-manager", *controller, "--secure-port=0"),
            f"--service-account-private-key-file={self.folder}/tls.key",
            f"--root-ca-file={self.folder}/ca.crt",
            f"--flex-volume-plugin-dir={self.folder}/flex",
            "--controllers=*,-node-lifecycle-controller",
        )

    def wait_for_controllers(self):
        eventually(lambda: self.read("/api/v1/namespaces/default/serviceaccounts/default"))

    def route_services(self, node):
        """All nodes share one network, and so one kube-proxy."""
        nftables = downloads.nftables()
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

    def kubectl(self, *arguments, **options):
        return self.place.run("kubectl", *arguments, **options)

    def items(self, kind, namespace="", labels="", fields="", api="/api/v1"):
        """In every namespace, unless one is named."""
        path = f"{api}/namespaces/{namespace}/{kind}" if namespace else f"{api}/{kind}"
        return self.read(path, labelSelector=labels, fieldSelector=fields)["items"]

    def write_kubeconfig(self, name, token=None):
        """Without a token, the user `name` has a client certificate."""
        user = {"token": token}
        if not token:
            certificate = self.api_server.authority.issue_cert(f"{name}.test", common_name=name)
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
