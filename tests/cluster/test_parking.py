"""Parking, from the annotation to the tenant's bytes. One card holds two of these slices."""

import json

from aliquot.kube.objects import live_node, live_pod
from tests.support.builders import parkable, pod
from tests.support.commands import eventually
from tests.support.probe import MIB

GPUS = {"n1": ["--driver=615", "T4:1024"]}
CONFIG = {"oversell": 2}
LIMIT_FILES = "/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"


def notebook(name, after="1h", limit="1Gi"):
    made = parkable(name, "512Mi", after, host="512Mi")
    made["spec"]["containers"][0]["resources"]["limits"]["memory"] = limit
    return made


def with_data(cluster, name, byte, mib=200):
    probe = cluster.probe(name).start()
    address = probe.must("cuMemAlloc_v2", "&", mib * MIB)
    probe.must("cuMemsetD8_v2", address, byte, mib * MIB)
    probe.is_intact = lambda: probe.word_at(address + MIB) == byte * 0x0101010101010101
    return probe


def parking(cluster, name):
    found = live_pod(cluster.get(f"pod/{name}")).parking
    assert found
    return found["main"]


def oversell(cluster):
    return live_node(cluster.get("node/n1")).inventory.gpus[0].oversell


def command(cluster, *words):
    return cluster.kubectl("aliquot", *words, check=False)


def test_four_pods_share_a_card_for_two_and_everything_says_who_is_parked(cluster):
    names = [f"p{number}" for number in range(4)]
    cluster.apply([notebook(name, "2s") for name in (*names, "p4")])
    cluster.wait_running(4)
    (last,) = cluster.inspect()["waiting"]
    names = sorted({*names, "p4"} - {last["name"]})
    assert "oversold up to 2 times" in cluster.why(last["name"])
    probes = [with_data(cluster, name, byte) for byte, name in enumerate(names, 1)]
    eventually(lambda: all(parking(cluster, name).state == "parked" for name in names))
    assert all(probe.is_intact() for probe in probes)

    eventually(lambda: "is parked; it was woken" in cluster.why(names[0]))
    eventually(lambda: "4 parked" in command(cluster, "inspect").stdout)
    assert "parked; woken" in command(cluster, "inspect", "-d").stdout
    eventually(lambda: command(cluster, "top").stdout.count("parked; woken") == 4)
    assert "went to the host" in (events := cluster.events(names[0])) and "was woken in" in events
    metrics = cluster.metrics("n1").splitlines()
    assert [line[-4:] for line in metrics if line.startswith("aliquot_container_parked{")] == [
        " 1.0"
    ] * 4

    cluster.kubectl("delete", f"pod/{names[0]}", "--now")
    assert last["name"] in [each["metadata"]["name"] for each in cluster.wait_running(4)]
    for probe in probes:
        probe.kill()


def test_a_plain_pod_gets_its_room_and_a_park_by_hand_outlasts_the_agent(cluster):
    cluster.apply([notebook("a"), notebook("b")])
    cluster.wait_running(2)
    first, second = with_data(cluster, "a", 1), with_data(cluster, "b", 2)
    cluster.apply(pod("plain", memory="512Mi"))
    cluster.wait_running(3)
    plain = with_data(cluster, "plain", 3, mib=340)
    eventually(lambda: [parking(cluster, name).state for name in "ab"] == ["parked", "running"])
    assert "has not agreed" in command(cluster, "park", "plain").stderr

    cluster.inject("n1", "checkpoint-hangs")
    assert "The order stays" in command(cluster, "park", "b", "--timeout=2").stdout
    assert parking(cluster, "b").state == "parking"
    cluster.agents["n1"].kill()
    cluster.inject("n1", "recover")
    second.send("cuCtxSynchronize")
    assert plain.is_intact()
    assert second.receive() == [0] and second.is_intact()

    parked = json.loads(command(cluster, "park", "b", "-ojson").stdout)
    assert (parked["done"], parked["containers"]["main"]["state"]) == (True, "parked")
    woken = command(cluster, "wake", "a")
    assert woken.returncode == 0 and "is awake; it was woken once" in woken.stdout
    assert first.is_intact() and plain.is_intact()
    assert [probe.finish() for probe in (first, second, plain)] == [""] * 3


def test_a_pod_with_too_little_host_memory_is_refused_or_keeps_its_room(cluster):
    refusal = cluster.apply(parkable("small", "512Mi", host="100Mi"), check=False).stderr
    assert "ask for 512Mi of memory more" in refusal
    cluster.apply(notebook("tight", limit="512Mi"))
    cluster.wait_running(1)
    probe = with_data(cluster, "tight", 1)
    own = probe.must("posix_memalign", "&", 4096, 300 * MIB)
    probe.call("memset", own, 1, 300 * MIB)
    result = command(cluster, "park", "tight")
    assert result.returncode == 1 and "its limit of 512 MiB leaves too little" in result.stdout
    assert "cannot be parked" in cluster.why("tight") and probe.is_intact()
    eventually(lambda: "keeps its room" in cluster.events("tight") and oversell(cluster) == 1)

    probe.call("free", own)
    assert command(cluster, "park", "tight").returncode == 0
    eventually(lambda: oversell(cluster) == 2)
    # Its threads run on, and can have all of its limit. The copy then goes back to the card.
    probe.call("memset", probe.must("posix_memalign", "&", 4096, 400 * MIB), 1, 400 * MIB)
    eventually(lambda: parking(cluster, "tight").state == "running")
    limit = cluster.execute("tight", "sh", "-c", f"cat {' '.join(LIMIT_FILES)}", check=False)
    assert limit.stdout.split() == [str(512 * MIB)]
    assert probe.is_intact() and probe.finish() == ""


def test_a_park_under_way_takes_nothing_from_another_pods_limit(cluster):
    cluster.apply([notebook(name, limit="512Mi") for name in "ab"])
    cluster.wait_running(2)
    probes = [with_data(cluster, name, 1) for name in "ab"]
    cluster.inject("n1", "checkpoint-hangs")
    said = [command(cluster, "park", name, "--timeout=2").stdout for name in "ab"]
    cluster.inject("n1", "recover")
    assert all("The order stays" in each for each in said), said
    eventually(lambda: all(parking(cluster, name).state == "parked" for name in "ab"))
    assert all(probe.is_intact() and probe.finish() == "" for probe in probes)


def test_managed_memory_ends_the_overselling_at_once_and_a_waker_is_told_why_it_waits(cluster):
    cluster.apply([notebook("waker"), notebook("managed"), pod("plain", memory="512Mi")])
    cluster.wait_running(3)
    waker = with_data(cluster, "waker", 1)
    assert command(cluster, "park", "waker").returncode == 0
    managed = cluster.probe("managed").start()
    address = managed.must("cuMemAllocManaged", "&", 8 * MIB, 1)
    eventually(lambda: "managed memory" in cluster.events("managed") and oversell(cluster) == 1)
    waker.send("cuCtxSynchronize")
    eventually(lambda: "where another pod cannot be parked" in cluster.why("waker"))
    managed.must("cuMemFree_v2", address)
    eventually(lambda: oversell(cluster) == 2)
    assert waker.receive() == [0] and waker.is_intact()
    waker.kill(), managed.kill()
