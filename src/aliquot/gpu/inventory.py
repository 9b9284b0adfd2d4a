"""From what the driver says to an Inventory's GPUs."""

from msgspec import structs

from aliquot.gpu.nvml import Card, Driver
from aliquot.model.conditions import Reason, withheld
from aliquot.model.inventory import Gpu, Instance, with_conditions

_UNIFIED_MEMORY = withheld(
    Reason.UNIFIED_MEMORY,
    "NVML gives no figure for its memory, as on a card that shares the host's, which aliquot "
    "cannot book; serve it with NVIDIA's plugin, or use `aliquot run`",
)
_NO_INSTANCES = withheld(Reason.NO_MIG_INSTANCES, "it is in MIG mode, and has no instances")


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
    )
    if card.has_unified_memory:
        whole = with_conditions(whole, [_UNIFIED_MEMORY])
    if card.in_mig_mode and not card.instances:
        return [with_conditions(whole, [_NO_INSTANCES])]
    return [
        structs.replace(
            whole,
            uuid=instance.uuid,
            memory_mib=instance.total_mib,
            reserved_mib=instance.reserved_mib,
            mig=Instance(
                profile=instance.profile,
                number=number,
                card_mib=card.usable_mib,
                card_uuid=card.uuid,
            ),
        )
        for number, instance in enumerate(card.instances)
    ] or [whole]
