"""From what the driver says to an Inventory's GPUs."""

from msgspec import structs

from aliquot.gpu.nvml import Card, Driver
from aliquot.model.inventory import Gpu, Instance
from aliquot.model.withholding import UNIFIED_MEMORY


def gpus_of(driver: Driver) -> list[Gpu]:
    return [gpu for card in driver.cards for gpu in _parts_of(card)]


def _parts_of(card: Card) -> list[Gpu]:
    whole = Gpu(
        uuid=card.uuid,
        index=card.number,
        model=card.model,
        memory_mib=card.total_mib,
        reserved_mib=card.reserved_mib,
        numa_node=card.numa_node,
        nvlink_peers=card.nvlink_peers,
        switch_peers=card.switch_peers,
        chip=card.chip,
        withheld=UNIFIED_MEMORY if card.has_unified_memory else None,
    )
    if card.in_mig_mode and not card.instances:
        return [structs.replace(whole, withheld="it is in MIG mode, and has no instances")]
    return [
        structs.replace(
            whole,
            uuid=instance.uuid,
            memory_mib=instance.total_mib,
            reserved_mib=instance.reserved_mib,
            mig=Instance(profile=instance.profile, number=number, card_mib=card.usable_mib),
        )
        for number, instance in enumerate(card.instances)
    ] or [whole]
