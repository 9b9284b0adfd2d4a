"""The test cluster's API, without the cost of starting kubectl for each call."""

import ctypes
import http.client
import json
import socket
import ssl
from concurrent.futures import ThreadPoolExecutor

from aliquot.kube.lease import Term
from aliquot.model.names import DEFAULT_NAMESPACE
from tests.cluster.sandbox.control_plane import LEASE

PODS = "/api/v1/namespaces/default/pods"
EVENTS = "/api/v1/namespaces/default/events"
CONTROL = f"/apis/apps/v1/namespaces/{DEFAULT_NAMESPACE}/deployments/aliquot-control"
PORT = 6443
TIMEOUT_SECONDS = 4
_CLONE_NEWNET = 0x40000000


class NotNowError(AssertionError):
    """What a failure elsewhere explains. `eventually` tries again after it."""


class Api:
    def __init__(self, plane):
        self._plane = plane
        self._tls = ssl.create_default_context(cafile=plane.folder / "ca.crt")

    def pods(self):
        return {pod["metadata"]["name"]: pod for pod in self.call("GET", PODS)["items"]}

    def reasons_of_events(self, name):
        found = self.call("GET", f"{EVENTS}?fieldSelector=involvedObject.name={name}")
        return [event["reason"] for event in found["items"]]

    def leading_host(self):
        return Term(self.call("GET", LEASE)["spec"].get("holderIdentity", "")).host

    def are_replicas_ready(self):
        deployment = self.call("GET", CONTROL)
        return deployment["status"].get("readyReplicas") == deployment["spec"]["replicas"]

    def call(self, method, path, body=None):
        headers = {
            "Authorization": f"Bearer {self._plane.admin_token}",
            "Content-Type": "application/json",
        }
        connection = http.client.HTTPConnection("127.0.0.1", PORT)
        connection.sock = self._tls.wrap_socket(self._socket(), server_hostname="127.0.0.1")
        try:
            connection.sock.settimeout(TIMEOUT_SECONDS)
            connection.sock.connect(("127.0.0.1", PORT))
            connection.request(method, path, body and json.dumps(body), headers)
            response = connection.getresponse()
            text = response.read()
        except (OSError, http.client.HTTPException) as error:
            raise NotNowError(f"{method} {path}: {error!r}") from error
        finally:
            connection.close()
        if response.status >= 300:
            raise NotNowError(f"{method} {path}: {response.status} {text[:300]}")
        return json.loads(text)

    def _socket(self):
        """A socket stays in the network where it was made, and a thread can go there alone."""

        def make():
            with open(f"/proc/{self._plane.place.pid}/ns/net") as network:
                if ctypes.CDLL(None).setns(network.fileno(), _CLONE_NEWNET):
                    raise OSError("cannot enter the test cluster's network")
            return socket.socket()

        with ThreadPoolExecutor(1) as thread:
            return thread.submit(make).result()
