import pytest
from msgspec import structs

from aliquot.kube.objects import LiveNode
from aliquot.model.assignment import Assignment, Slice
from aliquot.model.errors import BadInputError
from aliquot.model.pod import LivePod
from aliquot.queries.bookings import bookings_report
from aliquot.tools.inspect.cgpu import cgpu_text
from aliquot.tools.inspect.text import inspect_text
from aliquot.tools.render.text import bar
from tests.support.builders import inventory, uuid

NODES = [
    LiveNode("two", "192.0.2.2", inventory(16130, 16130)),
    LiveNode("one", "192.0.2.1", inventory(24258)),
    LiveNode("cpu", "192.0.2.3", None),
]


def running(name, node, card, mib, finished=False):
    assignment = Assignment(slices=(Slice(container="main", uuid=uuid(card), memory_mib=mib),))
    return LivePod(name, f"{name}-team", name, node, finished, None, True, assignment)


PODS = [
    running("a", "one", 0, 2304),
    running("b", "two", 1, 16130),
    running("c", "two", 0, 1024, True),
]


def test_cgpus_summary():
    assert cgpu_text(bookings_report(NODES, PODS, None, None), details=False) == [
        "NAME  IPADDRESS  GPU0(Allocated/Total)  GPU1(Allocated/Total)  GPU Memory(GiB)",
        "one   192.0.2.1  3/23                   0/0                    3/23",
        "two   192.0.2.2  0/15                   15/15                  15/30",
        "----------------------------------------------",
        "Allocated/Total GPU Memory In Cluster:",
        "18/53 (33%)",
    ]


def test_cgpus_details_of_one_node():
    assert cgpu_text(bookings_report(NODES, PODS, "two", None), details=True)[:7] == [
        "NAME:       two",
        "IPADDRESS:  192.0.2.2",
        "",
        "NAME         NAMESPACE  GPU0(Allocated)  GPU1(Allocated)",
        "b            b-team     0                15",
        "Allocated :  15 (50%)",
        "Total :      30",
    ]
    with pytest.raises(BadInputError, match="did you mean two"):
        bookings_report(NODES, PODS, "tw0", None)


def test_a_namespace_narrows_the_pods_but_not_the_totals():
    text = "\n".join(inspect_text(bookings_report(NODES, PODS, None, "a-team"), details=True))
    assert "18434 of 56518 MiB booked" in text and "a-team/a" in text and "b-team" not in text


def test_a_card_that_another_plugins_pod_has_is_wholly_booked():
    free = inventory(24258)
    held = structs.replace(free, gpus=(structs.replace(free.gpus[0], held_by=("team/old",)),))
    (node,) = bookings_report([LiveNode("one", "", held)], [], None, None)["nodes"]
    assert (node["gpus"][0]["bookedMiB"], node["gpus"][0]["heldBy"]) == (24258, ["team/old"])


def test_a_cluster_without_gpus():
    report = bookings_report([], [], None, None)
    assert cgpu_text(report, details=False)[-1] == "0/0 (0%)"
    missing, guard_only = inspect_text(report, details=False)
    assert "aliquot agent" in missing and "aliquot top" in guard_only


def test_a_node_whose_cards_were_never_readable_says_so():
    node = LiveNode("one", "", inventory(notes=("GPU 0 cannot be read",)))
    report = bookings_report([node], [], None, None)
    assert inspect_text(report, details=False) == ["one: GPU 0 cannot be read"]


@pytest.mark.parametrize(
    ("trouble", "layers"), [("it is lost (Xid 79)", []), ("it had a fatal error", ["guard"])]
)
def test_the_guard_holds_nothing_on_a_lost_card(trouble, layers):
    healthy = inventory(24258, guard="enforce")
    faulty = structs.replace(healthy, gpus=(structs.replace(healthy.gpus[0], withheld=trouble),))
    (node,) = bookings_report([LiveNode("one", "", faulty)], PODS[:1], None, None)["nodes"]
    assert node["gpus"][0]["pods"][0]["slices"][0]["layers"] == layers


def test_a_bar_keeps_its_width_and_shows_even_a_small_part():
    assert bar([("A", 1), ("B", 499)], 1000, width=10) == "[ABBBB.....]"
    assert bar([("A", 2000)], 1000, width=10) == "[AAAAAAAAAA]"
