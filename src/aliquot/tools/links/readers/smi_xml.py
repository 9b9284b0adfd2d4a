"""`nvidia-smi -q -x`."""

import re
from collections.abc import Iterator
from xml.etree.ElementTree import Element, ParseError, fromstring

from aliquot.tools.links.readers.paste import Paste
from aliquot.tools.links.survey import Gpu, Memory, Pcie, Process, Survey, bus_id

KIND = "nvidia-smi -q -x"

# From the root element on, so that no entity can be declared.
_DOCUMENT = re.compile(r"<nvidia_smi_log>.*?(?:</nvidia_smi_log>|\Z)", re.DOTALL)
_BARE_AMPERSAND = re.compile(r"&(?!#?\w+;)")  # in a process's name
_BUS_ID = re.compile(r"([0-9a-f]{1,8}):([0-9a-f]{2}):([0-9a-f]{2})", re.I)
_LINK = "pci/pci_gpu_link_info/"
_WORKING_STATES = ("P0", "P1", "P2")


def read(paste: Paste) -> Iterator[Survey]:
    for document in _DOCUMENT.finditer(paste.text):
        start = paste.place_of(document.start())
        try:
            root = fromstring(_BARE_AMPERSAND.sub("&amp;", document[0]))
        except ParseError as error:
            place = start + error.position[0] - 1
            raise paste.damaged(place, "the XML is cut short or damaged here") from error
        gpus = tuple(_gpu(index, element) for index, element in enumerate(root.findall("gpu")))
        if not gpus:
            raise paste.damaged(start, "this XML describes no GPU")
        attached = _number(root, "attached_gpus")
        doubt = f"Mismatch: attached_gpus says {attached}, but the XML describes {len(gpus)}."
        yield Survey(gpus=gpus, doubts=() if attached in (None, len(gpus)) else (doubt,))


def _gpu(index: int, gpu: Element) -> Gpu:
    address = _BUS_ID.match(_text(gpu, "pci/pci_bus_id") or gpu.get("id", ""))
    in_mig_mode = _text(gpu, "mig_mode/current_mig") == "Enabled"
    instances = gpu.findall("mig_devices/mig_device")
    sizes = tuple(_number(instance, "fb_memory_usage/total") or 0 for instance in instances)
    uuid = _text(gpu, "uuid")
    return Gpu(
        index=index,
        model=_text(gpu, "product_name"),
        uuid=uuid if uuid.startswith("GPU-") else "",
        bus_id=bus_id(*address.groups()) if address else "",
        virtualization=_text(gpu, "gpu_virtualization_mode/virtualization_mode"),
        memory=_memory(gpu),
        mig_instances_mib=sizes if in_mig_mode else None,
        pcie=_pcie(gpu),
        c2c=_text(gpu, "c2c_mode") == "Enabled",
    )


def _pcie(gpu: Element) -> Pcie:
    state = _text(gpu, "performance_state")
    return Pcie(
        generation=_number(gpu, f"{_LINK}pcie_gen/current_link_gen"),
        max_generation=_number(gpu, f"{_LINK}pcie_gen/max_link_gen"),
        card_generation=_number(gpu, f"{_LINK}pcie_gen/max_device_link_gen"),
        width=_number(gpu, f"{_LINK}link_widths/current_link_width"),
        max_width=_number(gpu, f"{_LINK}link_widths/max_link_width"),
        idle=state not in _WORKING_STATES if state else not _number(gpu, "utilization/gpu_util"),
        power_state=state,
    )


def _memory(gpu: Element) -> Memory | None:
    total, reserved, used = (
        _number(gpu, f"fb_memory_usage/{name}") or 0 for name in ("total", "reserved", "used")
    )
    if not total:
        return None
    processes = tuple(
        Process(type=_text(each, "type"), used_mib=_number(each, "used_memory") or 0)
        for each in gpu.findall("processes/process_info")
    )
    return Memory(
        total_mib=total,
        reserved_mib=reserved,
        usable_mib=total - reserved,
        used_mib=used,
        unattributed_mib=max(0, used - sum(process.used_mib for process in processes)),
        processes=processes,
    )


def _text(parent: Element, path: str) -> str:
    text = " ".join(parent.findtext(path, "").split())
    return "" if text in ("N/A", "Unknown Error") else text


def _number(parent: Element, path: str) -> int | None:
    digits = re.match(r"\d{1,9}", _text(parent, path))
    return int(digits[0]) if digits else None
