"""A slice for one process tree on this machine."""

import os
import sys
import threading
from contextlib import ExitStack, suppress
from typing import TYPE_CHECKING, NamedTuple

from aliquot.enforce.guard.guard import Rules
from aliquot.gpu.environment import has_mps_daemon, named_gpu
from aliquot.gpu.nvml import Card, Driver
from aliquot.gpu.watchdog import require_driver
from aliquot.local.grower import LocalGrower
from aliquot.local.ordinals import showing_by_number
from aliquot.local.preload import is_in_slice, prepare_slice
from aliquot.local.reservations import CardRoom
from aliquot.local.scratch import scratch_folder
from aliquot.local.shared_folders import unusable_folder
from aliquot.local.status_folders import CardMember, Wish
from aliquot.local.tree import run_tree
from aliquot.local.tree_guard import TreeGuard, say
from aliquot.model.chips import why_too_small
from aliquot.model.errors import BadInputError, UnavailableError
from aliquot.model.grant import MAY_BURST, PARKS, GrantedGpu

if TYPE_CHECKING:
    from aliquot.local.parker import LocalParker

_WITHOUT_DRIVER = (
    "install the driver, or try a simulated GPU: aliquot sim --gpu A30 -- aliquot run ..."
)


class SliceRequest(NamedTuple):
    memory_mib: int
    compute_percent: int | None = None
    may_burst: bool = False
    is_urgent: bool = False
    grow_to_mib: int | None = None
    park_after: int | None = None


def run_in_slice(command: list[str], request: SliceRequest, gpu: str | None, rules: Rules) -> int:
    memory_mib, grow_to_mib = request.memory_mib, request.grow_to_mib
    if is_in_slice():
        raise UnavailableError(
            "this process is in a slice already, and slices do not nest; run the command directly"
        )
    driver = require_driver(_WITHOUT_DRIVER)
    card = choose_card(gpu, driver)
    if memory_mib > card.usable_mib:
        raise BadInputError(
            f"--memory: {memory_mib} MiB is more than GPU {card.number} ({card.model}) has; "
            f"ask for {card.usable_mib}Mi or less"
        )
    flag = "--grow-to" if grow_to_mib else "--memory"
    if problem := why_too_small(grow_to_mib or memory_mib, card.context_mib, card.model):
        print(f"aliquot: warning: {flag}: {problem}", file=sys.stderr)
    flags = MAY_BURST * request.may_burst | PARKS * bool(request.park_after)
    granted = GrantedGpu(card.uuid, memory_mib, request.compute_percent, flags=flags)
    if request.park_after:
        _check_that_it_can_park(card, driver)
    with ExitStack() as cleanup:
        folder = scratch_folder(cleanup)
        try:
            environment = prepare_slice(folder, (granted,), dict(os.environ))
        except OSError as error:
            raise UnavailableError(
                f"{folder}: {error.strerror}; set TMPDIR to a folder with 2 MiB of room"
            ) from error
        environment |= showing_by_number(card, driver)
        wish = Wish(request.compute_percent or 0, request.may_burst, request.is_urgent)
        member = CardMember(folder, card.uuid, wish, environment)
        cleanup.callback(member.leave)
        room = CardRoom(card.uuid, environment)
        cleanup.callback(room.leave)
        grower = (
            LocalGrower(folder, granted, grow_to_mib, member.turn, room) if grow_to_mib else None
        )
        parker = _reserve(room, folder, card, request)
        if parker:
            cleanup.callback(parker.stop)
        guard = TreeGuard(folder, card, memory_mib, rules, driver.cards, grower, parker)
        guard.announce()
        clean_up = cleanup.pop_all().close

    def beside() -> None:
        threading.Thread(target=member.keep_looking, daemon=True).start()
        if parker:
            threading.Thread(target=parker.run, daemon=True).start()
        else:
            with suppress(OSError):  # The keeper outlasts the command, while it has descendants.
                room.reserve(memory_mib, parks=False)
        guard.run()

    return run_tree(command, environment, clean_up, beside)


def _check_that_it_can_park(card: Card, driver: Driver) -> None:
    from aliquot.model.parking import why_driver_cannot_park

    why = why_driver_cannot_park(driver.version, os.uname().machine, card.is_vgpu)
    if has_mps_daemon():
        why = "the driver cannot park a client of MPS, and its daemon runs"
    if card.has_unified_memory:
        why = "its memory is the host's"
    if why:
        raise UnavailableError(f"--park-after: GPU {card.number} cannot park: {why}; leave it out")


def _reserve(
    room: CardRoom, folder: str, card: Card, request: SliceRequest
) -> "LocalParker | None":
    if not request.park_after:
        with suppress(OSError):  # Then no other command can park either.
            room.reserve(request.memory_mib, parks=False)
        room.wait_out_a_wake()
        return None
    from aliquot.local.parker import LocalParker  # It is slow to load.

    try:
        room.reserve(0, parks=True)
    except OSError as error:
        raise unusable_folder(room.folder, error) from error
    return LocalParker(folder, card.uuid, request.park_after, room, say)


def choose_card(gpu: str | None, driver: Driver) -> Card:
    source, gpu = named_gpu(gpu)
    name = "0" if gpu is None else gpu.strip()
    for number, why in driver.unreadable.items():
        if name == str(number) or not driver.cards:
            fix = "choose another with --gpu" if driver.cards else "check it with nvidia-smi"
            raise UnavailableError(f"{why}; {fix}")
    if not driver.cards:
        raise UnavailableError("the NVIDIA driver shows no GPU; check it with nvidia-smi")
    named = [
        card
        for card in driver.cards
        if name == str(card.number) or (name.startswith("GPU-") and card.uuid.startswith(name))
    ]
    if len(named) != 1:
        cards = [f"{card.number} ({card.model})" for card in driver.cards]
        cards += driver.unreadable.values()
        raise BadInputError(
            f"{source}: {name!r} names no single GPU; give --gpu one of: {', '.join(cards)}"
        )
    if named[0].in_mig_mode:
        raise UnavailableError(f"GPU {name} is in MIG mode; choose another with --gpu")
    return named[0]
