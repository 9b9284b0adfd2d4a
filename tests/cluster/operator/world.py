"""A real API server, with the stand-ins at work on three nodes in two pools."""

import io
import json
import os
import signal
import ssl
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from unittest import mock

import pytest

from aliquot.cli.main import main
from tests.cluster.operator import api as paths
from tests.cluster.operator import objects
from tests.cluster.operator.controller import Controller
from tests.cluster.operator.machine import Machine
from tests.cluster.sandbox.api_server import API_ADDRESS
from tests.support.builders import pod
from tests.support.commands import ALIQUOT, eventually

POOL_OF = {"a-1": "a", "a-2": "a", "b-1": "b"}
ROUND_SECONDS = 0.03
_WRITTEN = (paths.POLICIES, paths.POOLS, paths.NODES, paths.CONFIG_MAPS)


class World:
    def __init__(self, api, folder):
        self.api = api
        self._environment = {"KUBECONFIG": str(folder / "admin.kubeconfig")}
        for path in (*_WRITTEN, paths.DAEMON_SETS, paths.PODS, paths.TENANTS, paths.BUDGETS):
            api.delete(path)
        api.create(paths.POLICIES, objects.policy())
        for name in set(POOL_OF.values()):
            api.create(paths.POOLS, objects.pool(name))
        for name, pool in POOL_OF.items():
            api.create(paths.NODES, objects.node(name, pool))
        self.machines = {name: Machine(api, name) for name in POOL_OF}
        self.controller = Controller(api, self.machines)
        self._kubelet = _serve_logs(folder, api, self.machines)
        self._ended, self.turn = threading.Event(), threading.Lock()
        self._thread = threading.Thread(target=self._run)
        self._thread.start()

    def close(self):
        self._ended.set()
        self._thread.join()
        self._kubelet.shutdown()
        self._kubelet.server_close()
        assert not any(machine.has_booked_twice for machine in self.machines.values())

    def _run(self):
        while not self._ended.wait(ROUND_SECONDS):
            with self.turn:
                self.controller.run_round()
                self._schedule()

    def _schedule(self):
        for name, waiting in self.api.named(paths.TENANTS).items():
            if "nodeName" not in waiting["spec"]:
                affinity = waiting["spec"]["affinity"]["nodeAffinity"]
                (term,) = affinity["requiredDuringSchedulingIgnoredDuringExecution"].values()
                target = {"name": term[0]["matchFields"][0]["values"][0]}
                binding = {"metadata": {"name": name}, "target": target}
                self.api.http.post(f"{paths.TENANTS}/{name}/binding", json=binding)

    def wait_until_ready(self):
        eventually(lambda: self.api.get(paths.POLICY).get("status", {}).get("state") == "ready")

    def operator(self, *arguments):
        """In this process, which saves the time to start one."""
        out, err = (io.TextIOWrapper(io.BytesIO(), "utf-8", write_through=True) for _ in range(2))
        with (
            mock.patch.multiple(
                sys, argv=["aliquot", "operator", *arguments], stdout=out, stderr=err
            ),
            mock.patch.dict(os.environ, self._environment),
            pytest.raises(SystemExit) as end,
        ):
            main()
        texts = (stream.buffer.getvalue().decode() for stream in (out, err))
        return subprocess.CompletedProcess(arguments, end.value.code, *texts)

    def report(self, *arguments, status=0):
        result = self.operator(*arguments, "-o", "json")
        assert result.returncode == status, result.stdout + result.stderr
        return json.loads(result.stdout)

    def interrupt(self, *arguments, at, by=signal.SIGKILL):
        """Once the command's progress has said `at`. Returns its status, and its last words."""
        command = [ALIQUOT, "operator", *arguments]
        pipes = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE, "text": True}
        with subprocess.Popen(command, env=self._environment, **pipes) as process:
            assert any(at in line for line in process.stderr)
            process.send_signal(by)
            rest = process.stderr.read()
        return process.returncode, rest

    def add_tenant(self, name, node, resource, **metadata):
        manifest = pod(name, spec={"nodeName": node}, metadata=metadata, **{resource: 1})
        self.api.create(paths.TENANTS, manifest)

    def advertised(self, node):
        has = self.api.get(f"{paths.NODES}/{node}")["status"]["allocatable"]
        return {name: amount for name, amount in has.items() if amount != "0"}

    def written(self):
        """All that a change may write."""
        return {
            (path, name): (
                each["metadata"].get("labels"),
                each["metadata"].get("annotations"),
                each.get("data"),
                _without_blanks(each.get("spec", {})),
            )
            for path in _WRITTEN
            for name, each in self.api.named(path).items()
        }


def _without_blanks(value):
    if not isinstance(value, dict):
        return value
    return {key: kept for key, each in value.items() if (kept := _without_blanks(each))}


def _serve_logs(folder, api, machines):
    """The API server asks the kubelet for the smoke pod's log."""

    class Logs(BaseHTTPRequestHandler):
        def do_GET(self):
            node = api.get(f"{paths.TENANTS}/{self.path.split('/')[3]}")["spec"]["nodeName"]
            body = f"aliquot-check report {json.dumps(machines[node].smoke_report())}\n".encode()
            self.send_response(200)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(folder / "tls.crt", folder / "tls.key")
    server = HTTPServer((API_ADDRESS, 10250), Logs)
    server.socket = context.wrap_socket(server.socket, server_side=True)
    threading.Thread(target=server.serve_forever, args=[ROUND_SECONDS]).start()
    return server
