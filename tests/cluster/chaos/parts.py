"""How each part of the test cluster is killed, paused and restarted."""

import contextlib
import ctypes
import os
import socket
import threading
import time
from typing import NamedTuple

from tests.cluster.chaos.api import PORT
from tests.cluster.sandbox.isolation import child_of
from tests.support.commands import eventually

PATIENCE_SECONDS = 600  # with a part that another fault has put out of reach
DOWN_SECONDS = 1.5
GRACE_SECONDS = 3  # The API server would wait a minute for its watches to end.
_PIDFD_GETFD = 438


class Server:
    """One of the chart's containers, which its kubelet starts again."""

    def __init__(self, container):
        self._container = container

    def end(self, signal_number):
        eventually(lambda: self._container.kill(signal_number) or True, PATIENCE_SECONDS)

    @contextlib.contextmanager
    def paused(self):
        with contextlib.ExitStack() as stack:
            eventually(
                lambda: stack.enter_context(self._container.paused()) or True, PATIENCE_SECONDS
            )
            yield


class Program:
    """A kubelet or the API server. It suffers one fault at a time."""

    def __init__(self, service):
        self._service = service
        self._turn = threading.Lock()

    def end(self, signal_number):
        with self._turn:
            self._service.stop(signal_number, GRACE_SECONDS)
            time.sleep(DOWN_SECONDS)
            self._service.start()

    @contextlib.contextmanager
    def paused(self):
        with self._turn, self._service.paused():
            yield

    def cut_connections(self):
        """Ends every connection to the API's port, and so every watch. Returns their number."""
        pid, cut = child_of(self._service.pid), 0
        handle = os.pidfd_open(pid)
        for number in map(int, os.listdir(f"/proc/{pid}/fd")):
            copy = ctypes.CDLL(None).syscall(_PIDFD_GETFD, handle, number, 0)
            with contextlib.suppress(OSError):  # It is no socket, has no peer, or has gone.
                cut += _cut_if_served(copy)
            if copy >= 0:
                os.close(copy)
        os.close(handle)
        return cut


def _cut_if_served(descriptor):
    if not os.readlink(f"/proc/self/fd/{descriptor}").startswith("socket:"):
        return False
    with socket.socket(fileno=os.dup(descriptor)) as connection:
        if connection.getsockname()[1:2] != (PORT,) or not connection.getpeername():
            return False
        connection.shutdown(socket.SHUT_RDWR)
        return True


class Replica(NamedTuple):
    control: Server
    scheduler: Server
    kubelet: Program


class Parts:
    def __init__(self, cluster):
        self.api_server = Program(cluster.plane.api_server.service)
        self.kubelets = {name: Program(node.kubelet) for name, node in cluster.nodes.items()}
        self.agents = {name: Server(agent) for name, agent in cluster.agents.items()}
        self.replicas = {}  # by the name under which each holds the Lease
        for replica in cluster.replicas:
            pod = replica.control.pod
            self.replicas[pod["metadata"]["name"]] = Replica(
                Server(replica.control),
                Server(replica.scheduler),
                self.kubelets[pod["spec"]["nodeName"]],
            )
