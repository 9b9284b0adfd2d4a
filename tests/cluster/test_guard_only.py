"""The agent alone, beside a plugin with NVIDIA's replica ids."""

import json
import re

from tests.support.builders import pod
from tests.support.commands import eventually
from tests.support.probe import MIB, OUT_OF_MEMORY

GPUS = {"n1": ["--driver=615", "Tesla T4:16000", "NVIDIA A100:40960", "--mig=3g.20gb"]}
GUARD_ONLY = True
MIG = "nvidia.com/mig-3g.20gb"


def test_replicas_are_observed_at_first_and_then_held_to_their_share(installed):
    cluster = installed
    cluster.start_other_plugin("n1", "nvidia.com/gpu", replicas=4)
    cluster.start_other_plugin("n1", MIG, replicas=4)
    cluster.apply([pod("one", nvidia=1), pod("two", nvidia=2), pod("part", **{MIG: 1})])
    assert all("aliquot" not in json.dumps(each) for each in cluster.wait_running(3))
    probes = {name: cluster.probe(name).start() for name in ("one", "two", "part")}
    assert [probe.allocate(6000 * MIB) for probe in probes.values()] == [0] * 3

    def top_lists_them():
        text = cluster.kubectl("aliquot", "top").stdout
        assert re.search(r"default/two \(main\) +6086 MiB +8000 MiB", text)
        return sorted(
            line.split()[4] + line[-16:] for line in text.splitlines() if line.startswith("would")
        )

    eventually(
        lambda: top_lists_them() == ["default/one6086 of 4000 MiB", "default/part6186 of 4992 MiB"]
    )
    viewer = cluster.viewer_of("default")
    assert "default/two (main)" in cluster.kubectl("aliquot", "top", "-ndefault", viewer).stdout
    assert cluster.https_get("n1", "metrics").status_code == 401
    assert 'pod="two"' in cluster.metrics("n1")
    eventually(lambda: "would have ended its GPU process" in cluster.why("one"))
    assert "left it alone" not in cluster.why("one")
    assert [probe.allocate(2 * MIB) for probe in probes.values()] == [0] * 3

    def restart(guard):
        cluster.upgrade(config={"guard": guard})

    restart("enforce")
    assert [probes[name].process.wait(timeout=30) for name in ("one", "part")] == [137, 137]
    eventually(lambda: "ask for more replicas" in cluster.events("part"))
    assert probes["two"].allocate(1000 * MIB) == 0
    assert probes["two"].allocate(1000 * MIB) == OUT_OF_MEMORY

    restart("observe")
    eventually(lambda: probes["two"].allocate(1000 * MIB) == 0)
    cluster.inject("n1", "xid-48")
    eventually(lambda: "is up to the node's device plugin" in cluster.events("two"))
    assert "unhealthy: " in cluster.kubectl("aliquot", "top").stdout
    assert probes["two"].finish() == ""
