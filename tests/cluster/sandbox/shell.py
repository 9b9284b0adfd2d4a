"""`make cluster`: the tests' cluster around a shell, or around the command in CLUSTER_COMMAND."""

import contextlib
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from aliquot.model.claims import GATE
from aliquot.model.names import MANAGED_LABEL
from tests.cluster.sandbox.cluster import empty_cluster
from tests.cluster.sandbox.control_plane import own_control_plane
from tests.cluster.sandbox.stand_ins import build_stand_ins
from tests.support.commands import ROOT

GPUS = {"gpu-1": ["A30", "A30"], "gpu-2": ["A30", "A30"]}
TO_TRY = {
    "Give a pod a tenth of a card, and look at the card from inside:": (
        "kubectl apply -f examples/fraction.yaml && kubectl rollout status deploy/captioner",
        "kubectl exec deploy/captioner -- nvidia-smi",
    ),
    "Watch a pod try for 20 GiB in a slice of 4 GiB:": (
        "kubectl apply -f examples/greedy.yaml && kubectl wait --for=condition=Ready pod/greedy",
        "kubectl logs greedy",
    ),
    "See what is booked on each card, and what is used:": ("aliquot inspect -d", "aliquot top"),
}
_ENDINGS = (signal.SIGHUP, signal.SIGINT, signal.SIGTERM)
# These would lead to the user's own cluster, or through a proxy that is out of reach.
_NOT_INHERITED = re.compile(r"(?i)kube|helm_|.*_proxy$|make(flags|level)$|mflags$|cluster_command$")


def main():
    command = os.environ.get("CLUSTER_COMMAND", "")
    for ending in _ENDINGS:
        signal.signal(ending, _leave)
    folder = Path(tempfile.mkdtemp(prefix="aliquot-cluster-"))
    _say("Starting Kubernetes. The first time, its programs are downloaded too.")
    try:
        with _cluster_in(folder) as cluster:
            _say(_welcome() if not command else "The cluster is ready.")
            status = _run_in(cluster, command)
    except pytest.skip.Exception as lack:
        _say(f"make cluster cannot run here. It shares its needs with {lack.msg}.")
        status = 2
    except SystemExit as ending:
        status = ending.code
    except Exception as error:
        error.add_note(f"The cluster has failed. Its logs are in {folder}.")
        raise
    shutil.rmtree(folder)
    return status


@contextlib.contextmanager
def _cluster_in(folder):
    has_mig, has_claims = (os.environ.get(name) == "1" for name in ("MIG", "DRA"))
    gpus = GPUS | {"gpu-2": ["A100", "--mig=empty"] * 2} if has_mig else GPUS
    gates = [f"--feature-gates={GATE}=true"] * has_claims
    with own_control_plane(folder, *gates) as plane, empty_cluster(plane, gpus) as cluster:
        try:
            for archive in build_stand_ins(folder, cluster.images.base_layers):
                for node in cluster.nodes.values():
                    node.load_image(archive)
            cluster.kubectl("label", "namespace", "default", f"{MANAGED_LABEL}=true")
            config = {"scope": "labelled"} | ({"draAlpha": True} if has_claims else {})
            cluster.install({"console": {"enabled": True}}, config)
            yield cluster
        finally:
            _ignore_endings()


def _run_in(cluster, command):
    """In the cluster's own PID namespace, so that whatever it leaves running ends with that."""
    place, folder = cluster.plane.place, cluster.plane.folder
    inherited = {key: value for key, value in os.environ.items() if not _NOT_INHERITED.match(key)}
    own = {key: place.environment[key] for key in ("PATH", "KUBECONFIG")} | {
        "NODE": next(iter(GPUS)),
        "KUBECACHEDIR": f"{folder}/kubectl",
        "HISTFILE": f"{folder}/history",
        **{f"HELM_{kind}_HOME": f"{folder}/helm" for kind in ("CACHE", "CONFIG", "DATA")},
    }
    # The user's own start-up files may choose another kubectl or cluster.
    (folder / "bashrc").write_text(r"PS1='(cluster) \W\$ '")
    arguments = ("-c", command) if command else ("--rcfile", folder / "bashrc")
    shell = place.enter("env", f"--chdir={ROOT}", "bash", *arguments)
    status = subprocess.run(shell, env=inherited | own).returncode
    if not command and sys.stdin.isatty():
        return 0  # It is no failure of ours that the last thing tried went wrong.
    return status if status >= 0 else 128 - status


def _welcome():
    lines = [
        f"\nThe nodes {' and '.join(GPUS)} each have two simulated A30s. aliquot is installed, and",
        "manages the namespace default. No registry can be reached, but the examples' images are",
        "here, as stand-ins with sh, python3 and nvidia-smi. Three things to try:",
    ]
    for number, (purpose, commands) in enumerate(TO_TRY.items(), start=1):
        lines += [f"\n{number}. {purpose}", *(f"     {command}" for command in commands)]
    return "\n".join([*lines, "\n`exit` removes the cluster and everything in it.\n"])


def _leave(number, _):
    _ignore_endings()
    sys.exit(128 + number)


def _ignore_endings():
    """A second Ctrl-C must not cut the removal short."""
    for ending in _ENDINGS:
        signal.signal(ending, signal.SIG_IGN)


def _say(text):
    """The standard output is the command's alone."""
    print(text, file=sys.stderr, flush=True)


if __name__ == "__main__":
    sys.exit(main())
