"""What each container of another device plugin has of each card, by the kubelet's record."""

import logging
from collections import Counter
from collections.abc import Mapping
from pathlib import Path

from aliquot.agent.kubelet.checkpoint import REPLICA_MARK, OtherDevices, card_of
from aliquot.agent.monitor.tenants import Booking, who_is
from aliquot.enforce.guard.verdicts import Mode, Tenant
from aliquot.host.files import make_folder, write_atomically
from aliquot.model.codec import Value, decode, encode
from aliquot.model.errors import FormatError
from aliquot.model.inventory import Inventory
from aliquot.model.pod import LivePod

log = logging.getLogger(__name__)


class Remembered(Value, frozen=True, kw_only=True):
    """A card's number of replicas when each pod got its own, by `POD_UID/GPU_UUID`. If the config
    later says more, that must not shrink a running pod's share."""

    replicas: dict[str, int] = {}


class Replicas:
    def __init__(self, run_folder: Path, holds_them: bool) -> None:
        self._path = run_folder / "replicas.json"
        self._mode: Mode = "enforced" if holds_them else "unguarded"
        make_folder(run_folder)
        try:
            self._remembered = decode(self._path.read_text(), Remembered).replicas
        except FileNotFoundError:
            self._remembered = {}
        except (FormatError, OSError, UnicodeError) as error:
            log.warning("%s: %s; running pods get the shares of today's config", self._path, error)
            self._remembered = {}

    def bookings(
        self, plugins: OtherDevices, pods: Mapping[str, LivePod], inventory: Inventory
    ) -> list[Booking]:
        earlier, self._remembered = self._remembered, {}
        bookings = []
        offered = Counter(card_of(each) for ids in plugins.offered.values() for each in ids)
        for given in plugins.given:
            pod = pods.get(given.pod_uid)
            if pod is None or pod.finished:
                continue
            are_replicas = all(REPLICA_MARK in each for each in given.ids)
            counts = Counter(map(card_of, given.ids))
            uuids = given.gpus_in(inventory)
            known = [gpu for gpu in inventory.gpus if gpu.uuid in uuids]
            for gpu in known or inventory.gpus:
                key = f"{pod.key}/{gpu.uuid}"
                replicas = earlier.get(key) or offered[gpu.uuid]
                tenant = Tenant(who_is(pod, given.container), "unguarded", gpu.usable_mib)
                if known and are_replicas and replicas and counts[gpu.uuid]:
                    self._remembered[key] = replicas
                    limit_mib = gpu.usable_mib // replicas * counts[gpu.uuid]
                    tenant = tenant._replace(mode=self._mode, limit_mib=limit_mib)
                is_due = bool(known) and given.container in dict(pod.running)
                bookings.append(Booking(gpu.uuid, tenant, is_due))
        # A restarting kubelet's record may lack a pod for a moment.
        self._remembered |= {k: n for k, n in earlier.items() if k.partition("/")[0] in pods}
        if self._remembered != earlier:
            try:
                write_atomically(self._path, encode(Remembered(replicas=self._remembered)).encode())
            except OSError as error:
                log.warning("cannot remember the replicas: %s", error)
        return bookings
