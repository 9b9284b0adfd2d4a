"""From what the driver says to an Inventory's GPUs."""

from collections.abc import Mapping

from msgspec import structs

from aliquot.gpu.nvml import Card, Driver
from aliquot.model.conditions import Reason, withheld
from aliquot.model.inventory import Gpu, Instance, with_conditions
from aliquot.model.names import MIG_LABEL
from aliquot.model.on_demand import OnDemand

_UNIFIED_MEMORY = withheld(
    Reason.UNIFIED_MEMORY,
    "NVML gives no figure for its memory, as on a card that shares the host's, which aliquot "
    "cannot book; serve it with NVIDIA's plugin, or use `aliquot run`",
)
_NO_INSTANCES = withheld(
    Reason.NO_MIG_INSTANCES,
    f"it is in MIG mode, and has no instances; make some, or label the node {MIG_LABEL}=true",
)


def gpus_of(driver: Driver, on_demand: Mapping[str, OnDemand] = {}) -> list[Gpu]:
    return [gpu for card in driver.cards for gpu in _parts_of(card, on_demand.get(card.uuid))]


def _parts_of(card: Card, on_demand: OnDemand | None) -> list[Gpu]:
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
    rest = [whole.handed_over(on_demand)] if on_demand and on_demand.possible else []
    if card.in_mig_mode and not card.instances:
        return rest or [with_conditions(whole, [_NO_INSTANCES])]
    return rest + [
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
