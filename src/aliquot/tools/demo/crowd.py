"""The demo's second scene: more tenants than a card holds, under the agent's own Parker."""

import asyncio
import os
from contextlib import suppress

from aliquot.enforce.parking.driver import Workers
from aliquot.enforce.parking.parker import Parker
from aliquot.enforce.parking.slice import News
from aliquot.host.polling import ask
from aliquot.host.worker import Worker
from aliquot.local.rehearsal import SimulatedNode
from aliquot.local.tenant import is_intact, keep
from aliquot.model.inventory import Gpu
from aliquot.model.parking import parking_report
from aliquot.placement.parking import Timing
from aliquot.tools.render.text import Report

TENANTS, SLICE_MIB, DATA_MIB = 8, 256, 32
# It is this small because a parked tenant's memory is really taken from the host.
CARD = Gpu(uuid="small", index=0, model="T4", memory_mib=2 * SLICE_MIB)
_BRISK = Timing(idle_seconds=0.1, least_stay_seconds=0.1)
_PARK_AFTER_SECONDS = 300


def crowd_report() -> Report:
    report = {"model": CARD.model, "usableMiB": CARD.usable_mib, "sliceMiB": SLICE_MIB}
    if os.uname().machine != "x86_64":
        return report | {"tenants": [], "problem": "the driver parks only on x86-64"}
    with SimulatedNode([CARD]) as machine:
        return report | asyncio.run(_play(machine))


async def _play(machine: SimulatedNode) -> Report:
    names = [f"notebook-{number}" for number in range(1, TENANTS + 1)]
    started = {n: machine.start_parkable(CARD.uuid, SLICE_MIB, _PARK_AFTER_SECONDS) for n in names}
    problems: list[str] = []

    def hear(name: str, news: News) -> None:
        if news.kind in ("not-parkable", "lost"):
            problems.append(f"{name} {news.text}")
            working.cancel()

    driver = Workers(machine.root, machine.bare)
    parker, specs = Parker(driver, hear, _BRISK), {name: started[name][1] for name in names}
    parker.follow(specs, {spec.uuid: CARD.usable_mib for spec in specs.values()})
    parking = asyncio.create_task(parker.run())
    working = asyncio.create_task(_work({name: started[name][0] for name in names}))
    try:
        intact = {}
        with suppress(asyncio.CancelledError):
            intact = await working
        if not (intact or problems):
            raise asyncio.CancelledError
        await parker.come_to_rest(_PARK_AFTER_SECONDS * bool(intact))
        tenants = [
            {"name": name, "intact": is_so, "parking": parking_report(parker.slices[name].status)}
            for name, is_so in intact.items()
        ]
        return {"tenants": tenants, "problem": next(iter(problems), "")}
    finally:
        parking.cancel()
        parker.follow({}, {})
        driver.close()


async def _work(tenants: dict[str, Worker]) -> dict[str, bool]:
    """Each writes its data, and reads it back after all the others have had the card."""
    words = {name: 0x0A110000 + number for number, name in enumerate(tenants)}
    addresses = {name: await ask(tenants[name], keep, words[name], DATA_MIB) for name in tenants}
    return {
        name: await ask(tenant, is_intact, addresses[name], words[name], DATA_MIB)
        for name, tenant in tenants.items()
    }
