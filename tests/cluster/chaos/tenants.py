"""The pods of a chaos run. Each is a function of the seed and its number."""

import math
import random
from typing import NamedTuple

from tests.support.builders import container, pod
from tests.support.turns import in_gang

CARD_MIB = 24000
MARK = "chaos-tenant"
GANG_SIZE, PODS_PER_GANG = 3, 12
_UID = {"name": "UID", "valueFrom": {"fieldRef": {"fieldPath": "metadata.uid"}}}
_NOBODY = {"labelSelector": {"matchLabels": {"is": "nobody"}}, "topologyKey": "kubernetes.io/os"}
# Unlike a node selector, this is not checked again by the kubelet.
_BESIDE_NOBODY = {"podAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [_NOBODY]}}
_STAY = "trap exit TERM; sleep 86400 & wait"
# How a main container behaves, with the weight of each. One that lingers ignores SIGTERM.
_SCRIPTS = {
    "stays": (_STAY, 14),
    "lingers": ("sleep 86400 & wait", 3),
    "completes": ("sleep 2 & wait", 2),
    "crashes": ("sleep 2 & wait; exit 1", 1),
}


class Want(NamedTuple):
    """Of one container. With no MiB it takes whole cards."""

    mib: int | None
    gpus: int = 1
    compute: int | None = None

    def limits(self):
        limits = {"memory": self.mib and f"{self.mib}Mi", "gpus": self.gpus}
        return {key: value for key, value in (limits | {"compute": self.compute}).items() if value}


class Tenant(NamedTuple):
    name: str
    wants: dict[str, Want]  # by container. `init` is the largest, and runs first
    behaviour: str = "stays"
    life_seconds: float = 0
    is_impatient: bool = False  # its life is counted from its creation, not from its start
    is_forced: bool = False  # it is deleted with no grace period
    is_intruder: bool = False  # no scheduler will place it
    gang: str = ""

    def manifest(self):
        containers = {name: self._container(name) for name in self.wants}
        spec = {
            "initContainers": [containers.pop("init")] if "init" in containers else [],
            "restartPolicy": "OnFailure",
            "terminationGracePeriodSeconds": 3,
            # These make a pod cheaper to start.
            "hostNetwork": True,
            "dnsPolicy": "Default",
            "automountServiceAccountToken": False,
            "enableServiceLinks": False,
        }
        if self.is_intruder:
            spec["affinity"] = _BESIDE_NOBODY
        marks = in_gang(self.gang, GANG_SIZE) if self.gang else None
        return pod(self.name, *containers.values(), spec=spec, metadata=marks)

    def _container(self, name):
        script = "sleep 1 & wait" if name == "init" else _SCRIPTS[self.behaviour][0]
        command = ["sh", "-c", script, MARK, self.name, "$(UID)", name]
        return container(name, {"command": command, "env": [_UID]}, **self.wants[name].limits())


RESIDENT = Tenant("resident", {"main": Want(1000)}, life_seconds=math.inf)


def intruder(number):
    """It cannot share a card with the resident."""
    wants = {"main": Want(CARD_MIB - 999)}
    return Tenant(f"intruder-{number}", wants, "completes", is_intruder=True)


def tenant(seed, number):
    dice = random.Random(f"{seed}/pod/{number}")
    # Pods that are alive together differ in size, so a Grant shows whose it is.
    mib = 1024 * dice.randint(1, 7) + number * 3 % 1023
    if number % PODS_PER_GANG < GANG_SIZE:
        gang = f"gang-{number // PODS_PER_GANG}"
        life_seconds = 2 + random.Random(f"{seed}/{gang}").expovariate(1 / 2)
        return Tenant(f"pod-{number}", {"main": Want(mib)}, "stays", life_seconds, gang=gang)
    shapes = [
        ({"main": Want(mib)}, 12),
        ({"main": Want(mib, compute=dice.choice((20, 40, 60)))}, 3),
        ({"main": Want(mib, gpus=2)}, 1),
        ({"main": Want(mib), "second": Want(mib + 1)}, 1),
        ({"init": Want(mib + 2050), "main": Want(mib)}, 1),
        ({"main": Want(None)}, 1),
    ]
    return Tenant(
        f"pod-{number}",
        wants=dice.choices(*zip(*shapes, strict=True))[0],
        behaviour=dice.choices(list(_SCRIPTS), [weight for _, weight in _SCRIPTS.values()])[0],
        life_seconds=dice.expovariate(1 / 2),
        is_impatient=dice.random() < 0.1,
        is_forced=dice.random() < 0.15,
    )
