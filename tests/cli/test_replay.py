import json
import re
import zipfile
from xml.etree import ElementTree

import pytest

from aliquot.model.errors import BadInputError
from aliquot.tools.replay.trace import read_nodes, read_pods
from tests.support.commands import aliquot, assert_one_message

NODES = "sn,cpu_milli,memory_mib,gpu,model\na,16000,64000,2,A100\nb,16000,64000,2,A10\n"
HEADER = "name,cpu_milli,memory_mib,num_gpu,gpu_milli,gpu_spec\n"
PODS = HEADER + "p,12000,100,1,999,A10\nq,1000,100,1,1,A10\nr,9000,0,0,0,\ns,9000,0,1,1000,\n"


@pytest.fixture
def files(tmp_path):
    (tmp_path / "nodes.csv").write_text(NODES)
    (tmp_path / "pods.csv").write_text(PODS)
    return "--nodes", tmp_path / "nodes.csv", "--pods", tmp_path / "pods.csv"


def test_policies_side_by_side_with_a_chart(files, tmp_path):
    policies, chart = ("--policy", "best-fit", "--policy", "pack"), tmp_path / "chart.svg"
    report = json.loads(aliquot("replay", *files, *policies, "--chart", chart, "-o", "json").stdout)
    assert (report["allocatedPercent"], report["askedPercent"], report["dropped"]) == (25, 50, 1)
    placed = [("p", "b", [0]), ("q", "b", [0]), ("r", "a", [])]
    for run in report["policies"]:
        assert [(p["pod"], p["node"], p["gpus"]) for p in run["placements"]] == placed
    assert len(ElementTree.parse(chart).findall("{*}polyline")) == 2


def test_with_departures_room_is_kept_and_waits_are_given_by_size(files):
    files[1].write_text("sn,cpu_milli,memory_mib,gpu\na,16000,64000,2\n")
    small = "".join(f"s{n},0,0,1,600,{10 * n},{10 * n + 15}\n" for n in range(20))
    times = "name,cpu_milli,memory_mib,num_gpu,gpu_milli,creation_time,deletion_time\n"
    files[3].write_text(f"{times}{small}pair,0,0,2,1000,12,17\nnever,0,0,4,1000,1,2\n")

    def replayed(*flags):
        report = json.loads(aliquot("replay", *files, "--departures", *flags, "-o", "json").stdout)
        waits = {each["size"]: each["longestSeconds"] for each in report["waits"]}
        return waits, report["dropped"], report["allocatedPercent"]

    assert replayed() == ({"part of a GPU": 10, "2 GPUs": 13}, 1, pytest.approx(46.84, abs=0.01))
    assert replayed("--no-kept-room")[0] == {"part of a GPU": 0, "2 GPUs": 193}
    assert re.search(r"2 GPUs +1 +13 s", aliquot("replay", *files, "--departures").stdout)
    files[3].write_text(f"{times}p,0,0,1,600,9,8\n")
    assert_one_message(
        aliquot("replay", *files, "--departures"), ":2: deletion_time: '8' is before"
    )


def test_a_seed_fills_the_cluster(files):
    assert aliquot("replay", *files, "--seed", 1).stdout.split("\n")[1].startswith("pack    1")


def test_a_chart_that_cannot_be_written_is_one_message(files, tmp_path):
    result = aliquot("replay", *files, "--chart", tmp_path / "missing" / "chart.svg")
    assert_one_message(result, "--chart: cannot write")


@pytest.mark.parametrize(("name", "is_node"), [("Total", False), ("SUM:", False), ("total", True)])
def test_a_row_of_totals_is_no_node(files, name, is_node):
    files[1].write_text(f"{NODES}{name},32000,128000,4,\n")
    assert [node.name for node in read_nodes(str(files[1]))] == ["a", "b", *[name] * is_node]


@pytest.mark.parametrize("label", ["Summe", "Total général", "合計", "All nodes", ""])
@pytest.mark.parametrize("nodes", [1, 2])
def test_totals_under_another_label_are_never_taken_for_a_node(files, label, nodes):
    above = "\n".join(NODES.splitlines()[: 1 + nodes])
    files[1].write_text(f"{above}\n{label},{16000 * nodes},{64000 * nodes},{2 * nodes},\n")
    with pytest.raises(BadInputError, match=f":{nodes + 2}: sn: .* sums of the rows above"):
        read_nodes(str(files[1]))


@pytest.mark.parametrize("rows", ["A,1,1,1,\nB,1,1,1,", "A,1,1,1,T4\nB,1,1,1,T4\nC,2,2,2,T4"])
def test_nodes_that_happen_to_add_up_are_nodes(files, rows):
    files[1].write_text(f"{NODES.splitlines()[0]}\n{rows}")
    assert len(read_nodes(str(files[1]))) == len(rows.splitlines())


def test_a_workbook_is_named_as_one(files):
    with zipfile.ZipFile(files[3], "w") as workbook:
        workbook.writestr("xl/workbook.xml", PODS)
    assert_one_message(aliquot("replay", *files), "save it as CSV")


def test_swapped_files_are_one_message(files):
    result = aliquot("replay", "--nodes", files[3], "--pods", files[1])
    assert_one_message(result, "pods.csv: no column sn, gpu")


@pytest.mark.parametrize(
    "saved",
    [
        PODS.replace("\n", "\r\n").encode("utf-8-sig"),
        PODS.replace(",", "\t").encode("utf-16"),
        ("sep=;\nPods\n\n" + PODS.replace(",", ";").replace("12000", "12.000") + ";;;\n").encode(),
        PODS.replace("12000", '"12,000.00"').replace("9000", "9E+03").encode(),
        PODS.replace("num_gpu", " Num GPU").encode(),
        ("Équipe d\u2019IA\n" + PODS.replace("12000", "12\u00a0000")).encode("cp1252"),
        f"```csv\n{PODS}```\n".encode(),
        re.sub(r"(?m)^(.+)$", r"| \1 |", PODS.replace("\n", "\n---,:--,--:\n", 1))
        .replace(",", " | ")
        .encode(),
        (
            "name, cpu_milli, and more\n" + PODS.replace(",", ";").replace("c\n", "c;A, b\n")
        ).encode(),
        PODS.replace(",", ",\t").encode("utf-16-be"),
        re.sub(r"(?<=,)(\d+)", r"\1.000", PODS).encode(),
        re.sub(r"(?<=;)(\d+)", r"\1,000", PODS.replace(",", ";")).encode(),
        (PODS + "Grand Total,31000,200,3,2000,\n").encode(),
    ],
)
def test_spreadsheets_files_read_the_same(files, saved):
    expected = read_pods(str(files[3]))
    files[3].write_bytes(saved)
    assert read_pods(str(files[3])) == expected


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("p,1,1,1,0.5,", ":2: gpu_milli: '0.5' is no whole number up to 1000"),
        ("p,-1,1,1,500,", ":2: cpu_milli"),
        ("p,1,1,1,0,", "nothing of a GPU"),
        ("p,12,000,1,1,500,T4", "more cells than the header"),
        ('"p,1,1,1,500,', "check the quotes"),
        ("p,1,1,1,900,\nq,1,1,1,900,\nSumme,2,2,2,1800,", ":4: name: 'Summe' has the sums"),
        ("p,500.000,512.000,1,500,", ":2: cpu_milli: '500.000' may be 500 or 500000, and no other"),
        ("p,1.000.000,4000.0,1,5,\nq,5.000,1,1,5,", ":3: cpu_milli: '5.000' may be .* has both"),
        ("p,4000.000,8.192,1,500,", "'8.192' is no whole number .'4000.000' on line 2 shows"),
        ("p,1,1,1,5,\n# ask ops, or me", ":3: '# ask ops,or me' has no figures; remove it"),
        ("p,1,1", ":2: the row ends before num_gpu"),
        ("", "no row below the header"),
    ],
)
def test_bad_rows_are_named(files, row, message):
    files[3].write_text(HEADER + row)
    with pytest.raises(BadInputError, match=message):
        read_pods(str(files[3]))


@pytest.mark.parametrize(
    ("rows", "hosts"),
    [
        ("a;4000.000;8192.000;1;500\nb;500.000;512.000;1;250", [(4000, 8192), (500, 512)]),
        ("a;4 000,000;64,000;1;500", [(4000, 64)]),
        ("a;500,000;512,000;1,000;250", [(500, 512)]),
        ("a;4.000;8.192;1;500", [(4000, 8192)]),
        ("a;4,000;1,048,576;1;500", [(4000, 1048576)]),
        ("a;4.000;16.000;1;500,0", [(4000, 16000)]),
        ("a;4,000;16,000;1;500\nb;250;0;0;0", [(4000, 16000), (250, 0)]),
    ],
)
def test_a_separator_means_one_thing_in_a_file(files, rows, hosts):
    files[3].write_text(HEADER.replace(",", ";") + rows)
    assert [pod.host for pod in read_pods(str(files[3]))] == hosts


def test_no_node_is_taken_for_a_thousandth_of_itself(files):
    expected = read_nodes(str(files[1]))
    files[1].write_text(NODES.replace("000", ".000"))
    assert read_nodes(str(files[1])) == expected


@pytest.mark.parametrize("delimiter", ",;\t|")
@pytest.mark.parametrize("quote", ["", '"'])
def test_the_delimiter_is_found_whichever_column_is_last(files, delimiter, quote):
    cells = [("sn", "a"), ("gpu", "1"), ("cpu_milli", "4000"), ("Memory MiB", "8192")]
    for turn in range(len(cells)):
        rows = zip(*cells[turn:], *cells[:turn], strict=True)
        files[1].write_text("\n".join(delimiter.join(quote + c + quote for c in r) for r in rows))
        assert [node.host for node in read_nodes(str(files[1]))] == [(4000, 8192)]
    files[1].write_text(delimiter.join(["sn", "cpu", "memory", "gpu"]))
    with pytest.raises(BadInputError, match="no column cpu_milli, memory_mib; the header"):
        read_nodes(str(files[1]))


def requests_file(tmp_path, *rows):
    lines = (f"2024-11-15 {time},{seconds},{model}" for time, seconds, model in rows)
    header = "gmt_create,exec_time_seconds,checkpoint_model_version_id"
    (tmp_path / "requests.csv").write_text("\n".join([header, *lines]))
    return tmp_path / "requests.csv"


ONE_AT_A_TIME = "--memory=10Gi", "--card-memory=10Gi", "--park-rate=1Gi", "--restore-rate=5Gi"


@pytest.mark.parametrize(
    ("later", "flag", "waiting_percent", "longest"),
    [
        (("10:01:00", 5, "a"), "--park-after=1h", 50, 2),
        (("10:01:00", 5, "a"), "--park-after=10s", 100, 2),
        (("10:01:00", 0.25, "a"), "--park-after=1h", 50, 2),
        (("10:01:00", 5, "b"), "--oversell=2", 100, 10 + 2),
        (("10:01:00", 5, "b"), "--oversell=1", 100, 2),
        # The first is busy until 22 s, idle a second later, and parked at 33 s.
        (("10:00:03", 5, "b"), "--oversell=2", 100, 33 + 2 - 3),
    ],
)
def test_requests_wait_by_the_agents_rules(tmp_path, later, flag, waiting_percent, longest):
    file = requests_file(tmp_path, later, ("10:00:00", 20, "a"), ("11:00:00", 0, ""))
    report = json.loads(
        aliquot("replay", "--requests", file, *ONE_AT_A_TIME, flag, "-ojson").stdout
    )
    assert (report["waitingPercent"], report["longestWaitSeconds"]) == (waiting_percent, longest)
    assert (report["requests"], report["leftOut"]) == (2, 1)


def test_a_request_that_is_parked_in_its_middle_waits_too(tmp_path):
    file = requests_file(tmp_path, ("10:00:00", 600, "long"), ("10:00:10", 5, "short"))
    text = aliquot("replay", "--requests", file, *ONE_AT_A_TIME).stdout
    assert text.splitlines()[1].split() == [
        "2",
        "1",
        "2",
        "2.00x",
        "2",
        "100.00%",
        "42.0",
        "s",
        "42.0",
        "s",
    ]
    assert "assumed, and not measured: 1024 MiB/s to park" in text


@pytest.mark.parametrize(
    ("row", "flags", "expected"),
    [
        (("at ten", 5, "a"), (), "requests.csv:2: gmt_create"),
        (("10:00:00", 5, ""), (), "no row has both"),
        (("10:00:00", "nan", "a"), (), "requests.csv:2: exec_time_seconds: 'nan'"),
        (("10:00:00", 5, "a"), ("--park-rate=100",), "under 1 MiB a second"),
        (("10:00:00", 5, "a"), ("--seed=0",), "--seed: this is for a trace of pods"),
        (("10:00:00", 5, "a"), ("--memory=100Gi",), "must fit a card"),
        (("10:00:00", 5, "a"), ("--oversell=nan",), "no number from 1 to 32"),
    ],
)
def test_a_bad_replay_of_requests_names_its_cause(tmp_path, row, flags, expected):
    assert_one_message(
        aliquot("replay", "--requests", requests_file(tmp_path, row), *flags), expected
    )
