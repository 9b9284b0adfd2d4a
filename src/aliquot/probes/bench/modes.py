"""The ways to put several tenants on one card."""

import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from aliquot.enforce.limiter.libraries import LIMITER, library_path
from aliquot.gpu.environment import PIPE_VARIABLE, showing_only
from aliquot.gpu.mps import MpsDaemon
from aliquot.gpu.nvml import Card
from aliquot.gpu.observer import read_card
from aliquot.host.worker import own_program
from aliquot.local.scratch import scratch_folder
from aliquot.model.errors import UnavailableError
from aliquot.probes.bench.settings import MPS, SLICES, Share, share_of
from aliquot.probes.children import ending_what_starts
from aliquot.probes.interrupts import uninterrupted

_TERMINATE_SECONDS = 5.0


class Arrangement(NamedTuple):
    tenants: int
    environment: dict[str, str]
    prefix: Sequence[str] = ()
    daemon: MpsDaemon | None = None


@contextmanager
def arranged(mode: str, card: Card, tenants: int, burst: bool) -> Iterator[Arrangement]:
    share = share_of(card.usable_mib, tenants)
    with ExitStack() as cleanup:
        folder = scratch_folder(cleanup)
        cleanup.enter_context(ending_what_starts())
        daemon = MpsDaemon(Path(folder), card.uuid)
        # In the other modes this folder has no daemon, which keeps the copies off the machine's.
        inherited = {k: v for k, v in os.environ.items() if not k.startswith("CUDA_MPS_")}
        environment = showing_only([card.uuid], inherited) | {PIPE_VARIABLE: str(daemon.pipes)}
        if mode == MPS:
            cleanup.callback(_stop, daemon)
            daemon.start(share.memory_mib, share.percent)
        prefix = _in_slice(share, burst) if mode == SLICES else ()
        yield Arrangement(tenants, environment, prefix, daemon if mode == MPS else None)


def _in_slice(share: Share, burst: bool) -> list[str]:
    library_path(LIMITER)
    limits = [f"--memory={share.memory_mib}Mi", f"--compute={share.percent}"]
    return [*own_program("aliquot"), "run", *limits, *["--burst"] * burst, "--"]


def confirm_served(daemon: MpsDaemon) -> None:
    """A client that cannot reach the daemon runs without it, and says nothing."""
    if not daemon.ask("get_server_list").split():
        raise UnavailableError("no copy connected to the MPS daemon, so none ran under MPS")


def terminate_clients(daemon: MpsDaemon) -> None:
    """A signal to a busy client can hang the server. The daemon knows only its own clients."""
    with uninterrupted(), suppress(UnavailableError):
        for pid in read_card(daemon.uuid).mps_clients:
            daemon.terminate_client(pid, _TERMINATE_SECONDS)


def _stop(daemon: MpsDaemon) -> None:
    with uninterrupted(), suppress(UnavailableError):  # one that does not obey gets a signal
        daemon.stop()
