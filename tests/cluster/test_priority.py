"""A share and a priority reach the processes that already run on the card."""

from aliquot.enforce.limiter.live_page import read_live
from aliquot.model.live import LiveGpu
from tests.support.builders import pod
from tests.support.commands import eventually
from tests.support.ways import launch_for, load_spin

GPUS = {"n1": ["NVIDIA T4:16000"]}
CONFIG = {"mixIsolationModes": True}


def page_of(cluster, name):
    uid = cluster.get(f"pod/{name}")["metadata"]["uid"]
    (folder,) = cluster.nodes["n1"].place.path(f"/run/aliquot/pods/{uid}").glob("containers/*")
    return read_live(folder)[0]


def test_a_running_process_takes_turns_for_as_long_as_an_urgent_share_is_on_its_card(cluster):
    def statuses():
        return cluster.execute("batch", "sh", "-c", "cat /.aliquot/board0/* | md5sum").stdout

    def takes_turns():
        before = statuses()
        assert launch_for(probe, spin, 1) == 0
        probe.must("cuCtxSynchronize")
        return statuses() != before

    cluster.apply(pod("batch", memory="2Gi", spec={"securityContext": {"runAsUser": 1000}}))
    cluster.wait_running(1)
    probe = cluster.probe("batch").start()
    spin = load_spin(probe, "/kernel.ptx")
    assert not takes_turns()

    urgent = {"priorityClassName": "aliquot-urgent"}
    cluster.apply(pod("service", memory="2Gi", compute=40, spec=urgent))
    cluster.wait_running(2)
    assert page_of(cluster, "service") == LiveGpu(2048, 40, 4000, 1, 1, 6000)
    assert page_of(cluster, "batch") == LiveGpu(2048, 0, 6000, 0, 1, 6000)
    assert takes_turns()
    cutting = cluster.execute("service", "sh", "-c", ": > /.aliquot/grant/live", check=False)
    assert "Read-only file system" in cutting.stderr

    cluster.kubectl("delete", "pod/service", "--now")
    eventually(lambda: page_of(cluster, "batch") == LiveGpu(2048))
    assert not takes_turns()
