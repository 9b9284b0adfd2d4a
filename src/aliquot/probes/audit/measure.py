"""Gathers an audit's facts, as whoever runs this process."""

import os
import sys
from contextlib import nullcontext
from dataclasses import asdict

from aliquot.gpu.confidential import read_confidential_mode
from aliquot.gpu.environment import has_mps_daemon, named_gpu
from aliquot.gpu.nvml import Card, Driver, MigInstance, read_driver
from aliquot.gpu.observer import read_card
from aliquot.gpu.watchdog import ask_driver, require_driver
from aliquot.model.errors import BadInputError, UnavailableError
from aliquot.model.grant import uuid_bytes
from aliquot.probes.audit import surroundings
from aliquot.probes.audit.facts import Facts, Mode, Target
from aliquot.probes.audit.limits import OwnSlice, find_limits, own_slice
from aliquot.probes.audit.trials import Trials
from aliquot.probes.children import ending_what_starts
from aliquot.probes.parked import has_parkable_commands, no_restore_on
from aliquot.probes.pod_log import WITHOUT_DRIVER, Tell, report_to_log

TENANT, BOLD_TENANT, STRANGER = "tenant", "bold-tenant", "stranger"


def survey(gpu: str | None, allow_busy: bool, tell: Tell, without_driver: str) -> Facts:
    """`without_driver` is the advice to give if there is none."""
    driver = require_driver(without_driver)
    own = own_slice()
    card, part = _choose(gpu, driver, own)
    # In a slice, it takes only room that is its own.
    with nullcontext() if own.grant else no_restore_on(part.uuid), ending_what_starts():
        target = _describe(card, part, driver, own)
        trials = Trials(target, find_limits(target, own), may_fill=allow_busy or not target.is_busy)
        tell(f"GPU {target.index}: looking for residue in memory")
        rotation, residue = trials.rotation(), trials.residue()
        tell(f"GPU {target.index}: looking for residue on the chip, and trying the limit")
        on_chip, limits = trials.on_chip(), trials.limits()
    is_tenant = own.is_container or "KUBERNETES_SERVICE_HOST" in os.environ
    return Facts(
        simulated=driver.simulated,
        target=target,
        residue=residue,
        on_chip=on_chip,
        rotation=rotation,
        limits=limits,
        sight=surroundings.look_at_cards(driver, own),
        surface=surroundings.look_at_surface(is_tenant),
        parameters=surroundings.look_at_parameters(),
    )


def _choose(gpu: str | None, driver: Driver, own: OwnSlice) -> tuple[Card, Card | MigInstance]:
    """A card, and the part of it that CUDA can use. An index names a card's first instance."""
    parts: list[tuple[Card, Card | MigInstance]] = []
    for card in driver.cards:
        parts += [(card, part) for part in card.instances] if card.in_mig_mode else [(card, card)]
    if granted := {uuid_bytes(each.uuid) for each in own.grant}:
        parts = [(card, part) for card, part in parts if uuid_bytes(part.uuid) in granted]
    if not parts:
        why = next(iter(driver.unreadable.values()), "the driver shows no GPU or MIG instance")
        raise UnavailableError(f"{why}; check it with nvidia-smi")
    source, name = ("--gpu", gpu) if granted else named_gpu(gpu)
    if name is None:
        return parts[0]
    by_index = [(card, part) for card, part in parts if name.strip() == str(card.number)]
    by_uuid = [(card, part) for card, part in parts if name and part.uuid.startswith(name.strip())]
    if by_index or len(by_uuid) == 1:
        return (by_index or by_uuid)[0]
    known = ", ".join(str(card.number) if part is card else part.uuid for card, part in parts)
    raise BadInputError(f"{source}: {name!r} names no single GPU here; give --gpu one of: {known}")


def _describe(card: Card, part: Card | MigInstance, driver: Driver, own: OwnSlice) -> Target:
    reading = read_card(part.uuid)
    is_busy = reading.is_in_use or has_parkable_commands(part.uuid)
    modes: dict[Mode, bool] = {
        "MPS": bool(reading.mps_clients) or has_mps_daemon(),
        "MIG": part is not card,
        "vGPU": card.is_vgpu,
        "time-sliced": bool(own.grant) or is_busy,
        "whole": True,
    }
    return Target(
        index=card.number,
        uuid=part.uuid,
        model=card.model + (f" MIG {part.profile}" if isinstance(part, MigInstance) else ""),
        driver=driver.version,
        compute_capability=card.compute_capability,
        usable_mib=part.total_mib - part.reserved_mib,
        context_mib=card.context_mib,
        mode=next(mode for mode, applies in modes.items() if applies),
        confidential=ask_driver(read_confidential_mode),
        is_busy=is_busy,
    )


def _play(part: str, tell: Tell) -> object:
    if part != STRANGER:
        return asdict(survey(None, part == BOLD_TENANT, tell, WITHOUT_DRIVER))
    try:
        return len(ask_driver(read_driver).cards)
    except UnavailableError:
        return 0


if __name__ == "__main__":  # in a pod of `--node`. The argument is the pod's part.
    report_to_log(lambda tell: _play(sys.argv[1], tell))
