"""What a slice's limiter has let it have, with the allocations that are still under way.

NVML lags behind that. It is the tenant's own word, so it may only ever keep a limit high.
"""

import os
import time

from aliquot.enforce.limiter.slice_folder import MEASURED_FILE, Folder, UsageReader, read_grant
from aliquot.model import usage
from aliquot.model.usage import Correction, Holding

# A tenant's locks can make the question slow. After this, its other processes count as alive.
ASKING_SECONDS = 0.2


def reserved_mib(folder: Folder) -> int:
    """On the fullest of its cards, with the headroom, as the limiter adds it up (`ledger.c`)."""
    grant, deadline = read_grant(folder), time.monotonic() + ASKING_SECONDS
    with UsageReader(folder) as reader:
        contents = reader.read()
        holdings = usage.decode_slots(contents, len(grant), with_reservations=True)
        living = [
            held for held in holdings if time.monotonic() > deadline or reader.is_alive(held.slot)
        ]
    with open(os.path.join(folder, MEASURED_FILE), "rb") as file:
        measured = file.read(usage.MEASURED_SIZE).ljust(usage.MEASURED_SIZE, b"\0")

    def charged_mib(held: Holding, gpu: int) -> int:
        account, at = held.accounts[gpu], usage.correction_offset(gpu, held.slot)
        correction = Correction(*usage.CORRECTION.unpack_from(measured, at))
        held_mib = max(0, account.held_mib + correction.mib * correction.holds_for(account))
        is_measured = correction.stamp == account.stamp
        doubt_mib = 0 if is_measured else usage.doubt_mib(contents, held.slot, gpu)
        return held_mib + account.asked_mib + doubt_mib

    def on_card(gpu: int) -> int:
        accounts = [held.accounts[gpu] for held in living]
        exported_mib = sum(account.exported_mib for account in accounts)
        orphaned_mib = sum(max(0, account.imported_mib - exported_mib) for account in accounts)
        contexts = sum(account.context_mib > 0 for account in accounts)
        mib = sum(charged_mib(held, gpu) for held in living) + orphaned_mib
        return mib and mib + grant[gpu].headroom_mib * max(4, contexts) // 4

    return max(map(on_card, range(len(grant))), default=0)
