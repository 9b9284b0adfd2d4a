import pytest

from aliquot.kube.nodes import KubeNode
from aliquot.model import codec
from aliquot.model.names import INVENTORY_ANNOTATION, SEAT
from aliquot.tools.links.baseline import baseline_of, read_baseline
from aliquot.tools.links.report import LinksReport, judge_against
from aliquot.tools.links.text import links_text
from aliquot.tools.pods.whole_card import whole_card_limits
from tests.support.builders import inventory, uuid
from tests.support.link_outputs import checks, machines, nvbandwidth, nvlink, p2p, smi_xml, topo

ONE, TWO = smi_xml({}), smi_xml({}, {})
MODE = "<virtualization_mode>Pass-Through</virtualization_mode>"
GUEST = {"more": f"<gpu_virtualization_mode>{MODE}</gpu_virtualization_mode>"}
SXM, H100 = "NVIDIA A100-SXM4-80GB", "NVIDIA H100 80GB HBM3"
UNNAMED = nvbandwidth(55.12, 55.31, 13.42, 55.08).partition("Running")[2].partition("\n")[2]
OLD_SLOT = smi_xml({"gen": 3}, {}).replace("max_link_gen>4", "max_link_gen>3", 1)
ALL_DOWN = f"GPU 1: {H100}\nNVML: Unable to retrieve NVLink information as all links are inActive\n"
MIG = "<mig_mode><current_mig>Enabled</current_mig></mig_mode>"
IN_MIG_MODE = smi_xml({"model": SXM}, {"model": SXM, "more": MIG})
CUT_OFF = "\tGPU0\tGPU1\tGPU2\nGPU0\tX\tNV4\tSYS\nGPU1\tNV4\tX\tSYS\nGPU2\tSYS\tSYS\tX\n"


def peers_of(model, *figures):
    """Each card writes to all others at its own figure."""
    rows = [[figure] * len(figures) for figure in figures]
    return nvbandwidth(*[25] * len(figures), peers=rows, model=model)


@pytest.mark.parametrize(
    ("figure", "status"), [(22.06, "pass"), (22.04, "warn"), (15.76, "warn"), (15.74, "fail")]
)
def test_a_link_passes_at_70_percent_and_fails_under_50(figure, status):
    idle = smi_xml({"gen": 1, "state": "P8"})
    assert checks(idle, nvbandwidth(figure))["host-to-device"].status == status


@pytest.mark.parametrize(
    ("texts", "check", "status", "words"),
    [
        ([smi_xml({"gen": 1, "state": "P8"})], "pcie-generation", "pass", "no fault"),
        ([smi_xml({"gen": 1})], "pcie-generation", "warn", "a slow link"),
        ([smi_xml({"width": 8})], "pcie-width", "warn", "x8 of x16"),
        ([smi_xml({"width": "N/A"})], "pcie-width", "not-tested", "does not give"),
        ([smi_xml({"width": 8}), nvbandwidth(12.5)], "host-to-device", "warn", "a narrow link"),
        ([smi_xml({"width": 8}), nvbandwidth(6)], "host-to-device", "fail", "38% of 15.75"),
        ([smi_xml({"gen": 3}), nvbandwidth(12)], "host-to-device", "fail", "slow link, at Gen3"),
        ([ONE, nvbandwidth(3.2)], "host-to-device", "fail", "about Gen3 x4"),
        ([nvbandwidth(12)], "host-to-device", "warn", "38% of 31.51 for an assumed Gen4 x16"),
        ([nvbandwidth(10)], "host-to-device", "fail", "31% of 31.51 for an assumed Gen4 x16"),
        ([nvbandwidth(3.2, model="NVIDIA GeForce RTX 4090")], "host-to-device", "warn", "assumed"),
        ([nvbandwidth(369, model="NVIDIA GH200 480GB")], "host-to-device", "not-tested", "C2C"),
        ([TWO, topo(numa="01"), nvbandwidth(25, 17)], "host-to-device", "warn", "remote NUMA"),
        ([ONE, topo(numa=["N/A"]), nvbandwidth(12)], "host-to-device", "fail", "NUMA is hidden"),
        ([TWO, nvbandwidth(25)], "host-to-device", "not-tested", "GPU1: it was not measured"),
        ([topo(numa=["N/A", ""])], "numa", "warn", "GPU0, GPU1: no NUMA node"),
        ([topo(numa=["0-1", "0-1"])], "numa", "warn", "NUMA is hidden"),
        ([topo(), smi_xml(GUEST, GUEST)], "numa", "warn", "NUMA is hidden"),
        ([topo(), TWO], "numa", "pass", "NUMA node 0"),
        ([topo(numa="01")], "numa", "pass", "GPU1: NUMA node 1, CPUs 0-7,16-23"),
        ([topo("NV4", "000").replace("NV4", "NV2", 1)], "topology", "warn", "fewer NVLinks"),
        ([nvlink([25, 25], [25, 25])], "nvlink", "pass", "2 of 2"),
        ([nvlink([25, 25], [25, 0])], "nvlink", "warn", "inactive: 1"),
        ([nvlink([25, 25], [25, 20])], "nvlink", "warn", "GPU1: 2 of 2"),
        ([nvlink([0, 0])], "nvlink", "not-tested", "without a bridge"),
        ([nvlink([0, 0], model=SXM)], "nvlink", "warn", "all its NVLinks are inactive"),
        ([TWO, p2p(25)], "peer-bandwidth", "pass", "25.00 GB/s"),
        ([TWO, p2p(5, access=False)], "peer-bandwidth", "warn", "no peer access"),
        ([TWO, topo("SYS", "01"), p2p(9)], "peer-bandwidth", "fail", "remote NUMA"),
        ([topo("NV4"), p2p(90)], "peer-bandwidth", "pass", "90% of 100.00 for NV4"),
        ([topo("NV2"), nvlink(*[[50, 50]] * 2), p2p(45)], "peer-bandwidth", "fail", "45% of"),
        ([p2p(90)], "peer-bandwidth", "pass", "90% of 100.00 for an assumed NV4"),
        ([topo(), TWO, p2p(90)], "peer-bandwidth", "not-tested", "the figures outrun"),
        ([ONE, nvbandwidth(55)], "host-to-device", "not-tested", "the figures outrun"),
        ([UNNAMED], "host-to-device", "warn", "GPU2: 13.42 GB/s"),
        ([UNNAMED], "host-to-device", "warn", "87% of 63.02 for an assumed Gen5 x16"),
        ([nvbandwidth(12, 25, model="New")], "host-to-device", "warn", "38% of 31.51"),
        ([nvbandwidth(12, 12, model="New")], "host-to-device", "pass", "assumed Gen3 x16"),
        ([nvbandwidth(55, 25)], "host-to-device", "warn", "GPU1: 25.00 GB/s"),
        ([nvbandwidth(369, 90, model="New")], "host-to-device", "warn", "alike GPUs reach 369"),
        ([nvbandwidth(200, 90, model="GB200")], "host-to-device", "warn", "alike GPUs reach 200"),
        ([OLD_SLOT, nvbandwidth(12, 25)], "host-to-device", "warn", "alike GPUs reach 25.00"),
        ([peers_of("New", 370, 14)], "peer-bandwidth", "warn", "GPU1/GPU0: 14.00 GB/s"),
        ([peers_of("New", 25, 25)], "peer-bandwidth", "pass", "assumed Gen4 x16"),
        ([topo(), peers_of("New", 50, 14)], "peer-bandwidth", "warn", "22% of 63.02"),
        ([topo("NV18"), peers_of("New", 770, 400)], "peer-bandwidth", "fail", "44% of 900.00"),
        ([peers_of("GeForce RTX 3090", 52, 52)], "peer-bandwidth", "pass", "92% of 56.25"),
        ([nvlink([25, 25], [0, 0], model=SXM)], "nvlink", "fail", "GPU1: all its NVLinks are"),
        ([nvlink([0, 0], [0, 0], model="NVIDIA H200")], "nvlink", "fail", "GPU0, GPU1: all its"),
        ([nvlink([26.562], model=H100) + ALL_DOWN], "nvlink", "fail", "GPU1: all its NVLinks"),
        ([nvlink([25], [0], model=SXM), IN_MIG_MODE], "nvlink", "warn", "GPU1: all its NVLinks"),
        ([nvlink([25, 25], [25, 25], [0, 0])], "nvlink", "warn", "GPU2: all its NVLinks"),
        ([nvlink([0, 0], [0, 0])], "nvlink", "not-tested", "without a bridge"),
        ([CUT_OFF, smi_xml(*[{"model": SXM}] * 3)], "topology", "fail", "GPU2: no NVLinks"),
        ([CUT_OFF, smi_xml({}, {}, {})], "topology", "warn", "GPU2: no NVLinks"),
        ([peers_of(SXM, 93, 93)], "peer-bandwidth", "pass", "93% of 100.00 for an assumed NV4"),
        ([peers_of(SXM, 276, 276)], "peer-bandwidth", "pass", "92% of 300.00 for an assumed NV12"),
        ([peers_of(SXM, 276, 25)], "peer-bandwidth", "warn", "NVLinks that are down"),
        ([peers_of(SXM, *[93] * 8)], "peer-bandwidth", "warn", "31% of 300.00"),
        ([peers_of("NVIDIA H100 80GB HBM3", 370, 370)], "peer-bandwidth", "pass", "assumed NV18"),
        ([peers_of("NVIDIA H200 NVL", 50, 50)], "peer-bandwidth", "pass", "assumed Gen5 x16"),
        ([topo(), peers_of(SXM, 25, 25)], "peer-bandwidth", "pass", "assumed Gen4 x16"),
        ([nvbandwidth(12, model="NVIDIA GeForce RTX 4090")], "host-to-device", "warn", "Gen3 x16"),
        ([p2p(5, access=False)], "peer-access", "warn", "no peer access to any other"),
        ([nvbandwidth(25, 25) + "Waived: \n"], "peer-access", "warn", "no peer access"),
        ([p2p(25)], "peer-latency", "pass", "2.00 us"),
        ([p2p(25, latency=19)], "peer-latency", "warn", "detour"),
    ],
)
def test_a_finding_has_its_status_and_its_cause(texts, check, status, words):
    found = checks(*texts)[check]
    assert found.status == status and words in found.detail, found
    assert bool(found.fix) == (status in ("warn", "fail"))


def test_a_heat_map_shades_links_and_leaves_out_the_diagonal():
    found = machines(
        nvbandwidth(25, 25, 25, peers=[[900, 100, 80], [60, 900, 10], [None, 95, 900]])
    )
    report = LinksReport(simulated=False, checks=(), node=None, machines=found).as_report()
    lines = links_text(report)
    start = lines.index("device_to_device_memcpy_write_ce (GB/s)")
    assert lines[start + 1 : start + 5] == [
        "          GPU0      GPU1      GPU2",
        "GPU0         -  █ 100.00  ▓  80.00",
        "GPU1  ▒  60.00         -  ░  10.00",
        "GPU2         -  █  95.00         -",
    ]
    assert "\x1b[" in links_text(report, in_colour=True)[start + 2]


BEFORE = [TWO, nvbandwidth(25, 20, peers=[[None, 24], [24, None]])]
STORED = (
    '{"version":1,"simulated":false,"gpus":['
    f'{{"index":0,"model":"NVIDIA A30","uuid":"{uuid(0)}","busId":"0000:0a:00",'
    '"figures":{"hostToDevice":25.0,"pcieGeneration":4,"pcieWidth":16},"peers":{"1":24.0}},'
    f'{{"index":1,"model":"NVIDIA A30","uuid":"{uuid(1)}","busId":"0000:0b:00",'
    '"figures":{"hostToDevice":20.0,"pcieGeneration":4,"pcieWidth":16},"peers":{"0":24.0}}]}'
)


def test_the_baselines_format_is_pinned():
    assert codec.encode(baseline_of(machines(*BEFORE), False)) == STORED


def swapped(text):
    return text.replace(uuid(0), "?").replace(uuid(1), uuid(0)).replace("?</", f"{uuid(1)}</")


@pytest.mark.parametrize(
    ("now", "status", "words"),
    [
        (BEFORE, "pass", "8 figures were compared, with a tolerance of 10%"),
        ([TWO, BEFORE[1].replace("25.00", "22.50")], "pass", "8 figures"),
        ([TWO, BEFORE[1].replace("25.00", "22.40")], "fail", "dropped by 10.4%, from 25 to 22.4"),
        ([swapped(TWO), nvbandwidth(20, 25, peers=[[0, 24], [24, 0]])], "pass", "8 figures"),
        ([swapped(TWO), BEFORE[1]], "fail", f"GPU1 ({uuid(0)}): host-to-device"),
        ([ONE], "fail", f"GPU1 ({uuid(1)}): this card of the baseline is missing"),
        ([smi_xml({}, {"identity": 9})], "fail", "is not in the baseline"),
        ([smi_xml({}, {"width": 8})], "fail", "PCIe width dropped by 50.0%"),
        ([smi_xml({}, {"gen": 1, "state": "P8"})], "not-tested", "not known now: host-to-device"),
        ([TWO, nvbandwidth(25, 20, peers=[[0, 0], [0, 0]])], "fail", "GB/s to GPU1 dropped"),
        ([nvbandwidth(25, 10)], "fail", "for want of a UUID"),
    ],
)
def test_a_baseline_is_compared_by_uuid(now, status, words):
    found = judge_against(read_baseline("stored", STORED), machines(*now), 10)
    assert found.status == status and words in found.detail, found


def test_a_pod_asks_for_every_card_of_its_node():
    def node(resource):
        annotations = {INVENTORY_ANNOTATION: codec.encode(inventory(1000, 1000, 1000))}
        metadata = {"name": "n1", "annotations": annotations}
        return KubeNode({"metadata": metadata, "status": {"allocatable": {resource: "8"}}})

    assert whole_card_limits(node(SEAT), None) == {"aliquot.dev/gpus": 3}
    assert whole_card_limits(node(SEAT), 2) == {"aliquot.dev/gpus": 2}
    assert whole_card_limits(node("nvidia.com/gpu"), None) == {"nvidia.com/gpu": 8}
