"""The test cluster's API, without the cost of starting kubectl for each call."""

import ctypes
import http.client
import json
import socket
import ssl
from concurrent.futures import ThreadPoolExecutor

from aliquot.kube.decoding import decode_object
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
        self._trusting = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        self._trusting.check_hostname, self._trusting.verify_mode = False, ssl.CERT_NONE

    def pods(self, namespace="default"):
        found = self.call("GET", f"/api/v1/namespaces/{namespace}/pods")
        return {pod["metadata"]["name"]: pod for pod in found["items"]}

    def reasons_of_events(self, name):
        found = self.call("GET", f"{EVENTS}?fieldSelector=involvedObject.name={name}")
        return [event["reason"] for event in found["items"]]

    def leading_host(self):
        return Term(self.call("GET", LEASE)["spec"].get("holderIdentity", "")).host

    def are_replicas_ready(self):
        deployment = self.call("GET", CONTROL)
        return deployment["status"].get("readyReplicas") == deployment["spec"]["replicas"]

    def call(self, method, path, body=None):
        return decode_object(self.text(path, method, body).encode())

    def text(self, path, method="GET", body=None):
        token = self._plane.admin_token
        status, text = self._exchange(("127.0.0.1", PORT), self._tls, token, method, path, body)
        if status >= 300:
            raise NotNowError(f"{method} {path}: {status} {text[:1000]}")
        return text

    def ask(self, address, path, token=None):
        """One of the cluster's own servers, and over TLS if there is a token."""
        return self._exchange(address, token and self._trusting, token, "GET", path, None)

    def _exchange(self, address, tls, token, method, path, body):
        headers = {"Content-Type": "application/json"}
        headers |= {"Authorization": f"Bearer {token}"} if token else {}
        connection = http.client.HTTPConnection(*address)
        plain = self._socket()
        connection.sock = tls.wrap_socket(plain, server_hostname=address[0]) if tls else plain
        try:
            connection.sock.settimeout(TIMEOUT_SECONDS)
            connection.sock.connect(address)
            connection.request(method, path, body and json.dumps(body), headers)
            response = connection.getresponse()
            return response.status, response.read().decode()
        except (OSError, http.client.HTTPException) as error:
            raise NotNowError(f"{method} {path}: {error!r}") from error
        finally:
            connection.close()

    def _socket(self):
        """A socket stays in the network where it was made, and a thread can go there alone."""

        def make():
            with open(f"/proc/{self._plane.place.pid}/ns/net") as network:
                if ctypes.CDLL(None).setns(network.fileno(), _CLONE_NEWNET):
                    raise OSError("cannot enter the test cluster's network")
            return socket.socket()

        with ThreadPoolExecutor(1) as thread:
            return thread.submit(make).result()
