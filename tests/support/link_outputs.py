"""Output in the forms that NVIDIA's tools print, and what `links` makes of it."""

import json

from aliquot.tools.links.joining import machines_of
from aliquot.tools.links.readers import read_outputs
from aliquot.tools.links.report import judge
from tests.support.builders import uuid

MODEL = "NVIDIA A30"


def topo(path="PHB", numa=("0", "0")):
    names = [f"GPU{index}" for index in range(len(numa))]
    header = "\t".join([*names, "NIC0", "CPU Affinity", "NUMA Affinity", "GPU NUMA ID"])
    rows = [
        "\t".join([own, *(" X " if name == own else path for name in names), "SYS"])
        + f"\t0-7,16-23\t{node}\t\tN/A"
        for own, node in zip(names, numa, strict=True)
    ]
    nic = "\t".join(["NIC0", *["SYS"] * len(names), " X "])
    return "\n".join([f"\t\x1b[4m{header}\x1b[0m", *rows, nic, "", "Legend:", "  X    = Self\n"])


def smi_xml(*cards, attached=None):
    gpus = "".join(_gpu_element(number, **card) for number, card in enumerate(cards))
    return (
        '<?xml version="1.0" ?>\n<!DOCTYPE nvidia_smi_log SYSTEM "nvsmi_device_v12.dtd">\n'
        f"<nvidia_smi_log>\n<attached_gpus>{attached or len(cards)}</attached_gpus>\n"
        f"{gpus}</nvidia_smi_log>\n"
    )


def _gpu_element(number, model=MODEL, gen=4, width=16, state="P0", identity=None, more=""):
    return f"""\t<gpu id="00000000:{number + 10:02X}:00.0">
\t\t<product_name>{model}</product_name><uuid>{uuid(identity or number)}</uuid>
\t\t<pci><pci_gpu_link_info>
<pcie_gen><max_link_gen>4</max_link_gen><current_link_gen>{gen}</current_link_gen></pcie_gen>
<link_widths><max_link_width>16x</max_link_width><current_link_width>{width}x</current_link_width>
</link_widths></pci_gpu_link_info></pci><performance_state>{state}</performance_state>{more}
\t</gpu>
"""


def nvlink(*cards, model=MODEL):
    return "".join(
        f"GPU {number}: {model} (UUID: {uuid(number)})\n"
        + "".join(
            f"\t Link {link}: {f'{rate} GB/s' if rate else '<inactive>'}\n"
            for link, rate in enumerate(rates)
        )
        for number, rates in enumerate(cards)
    )


def _grid(rows, corner=""):
    lines = [f"{corner:>6}" + "".join(f"{column:>10}" for column in range(len(rows[0])))]
    for number, row in enumerate(rows):
        cells = ("N/A" if value is None else f"{value:.2f}" for value in row)
        lines.append(f"{number:>6}" + "".join(f"{cell:>10}" for cell in cells))
    return "\n".join(lines) + "\n"


def _nvbandwidth_tests(upload, peers):
    yield "host_to_device_memcpy_ce", "memcpy CE CPU(row) -> GPU(column) bandwidth (GB/s)", [upload]
    if peers:
        title = "memcpy CE GPU(row) <- GPU(column) bandwidth (GB/s)"
        yield "device_to_device_memcpy_write_ce", title, peers


def _devices(buses, model):
    return [f"{n}: {model} (00000000:{bus + 10:02x}:00)" for n, bus in enumerate(buses)]


def nvbandwidth(*upload, peers=None, buses=None, model=MODEL):
    devices = _devices(buses or range(len(upload)), model)
    text = "nvbandwidth Version: v0.8\n\nhost-1\n" + "".join(f"Device {d}\n" for d in devices)
    for name, title, rows in _nvbandwidth_tests(upload, peers):
        text += f"\nRunning {name}.\n{title}\n{_grid(rows)}\nSUM {name} 1.00\n"
    return text


def nvbandwidth_json(*upload, peers=None):
    tests = [
        {
            "bandwidth_description": title,
            "bandwidth_matrix": [["N/A" if v is None else str(v) for v in row] for row in rows],
            "name": name,
            "status": "Passed",
        }
        for name, title, rows in _nvbandwidth_tests(upload, peers)
    ]
    devices = [f"{device}: (host-1)" for device in _devices(range(len(upload)), MODEL)]
    return json.dumps({"nvbandwidth": {"GPU Device list": devices, "testcases": tests}}, indent=3)


def p2p(bandwidth, access=True, latency=2.0):
    def pair(between, within):
        return [[within, between], [between, within]]

    devices = "".join(
        f"Device: {n}, {MODEL}, pciBusID: {n + 10:x}, pciDeviceID: 0, pciDomainID:0\n"
        for n in (0, 1)
    )
    corner = "D\\D"
    return (
        f"[P2P (Peer-to-Peer) GPU Bandwidth Latency Test]\n{devices}"
        f"P2P Connectivity Matrix\n {corner} 0 1\n 0\t 1 {access:d}\n 1\t {access:d} 1\n"
        f"Unidirectional P2P=Disabled Bandwidth Matrix (GB/s)\n{_grid(pair(1, 800), corner)}"
        "Unidirectional P2P=Enabled Bandwidth (P2P Writes) Matrix (GB/s)\n"
        f"{_grid(pair(bandwidth, 800), corner)}"
        f"P2P=Enabled Latency (P2P Writes) Matrix (us)\n{_grid(pair(latency, 1), 'GPU')}\n"
        f"{_grid(pair(50, 3), 'CPU')}"
    )


def machines(*texts):
    return machines_of(s for n, text in enumerate(texts) for s in read_outputs(f"file{n}", text))


def checks(*texts):
    return {check.id: check for check in judge(machines(*texts), is_live=False)}
