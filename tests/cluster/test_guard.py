"""The guard, the driver's limits, health and metrics, on the real cluster."""

import json
import os
import re
import signal
import subprocess

from tests.cluster.sandbox.prometheus import start_prometheus
from tests.support import downloads
from tests.support.a30 import CONTEXT_MIB
from tests.support.builders import OPT_OUT, container, namespace, pod
from tests.support.commands import MONITORING, eventually
from tests.support.probe import MIB, OUT_OF_MEMORY
from tests.support.ways import load_spin

GPUS = {"old": ["NVIDIA A30:24258"], "new": ["--driver=615", *["NVIDIA T4:16000"] * 4]}


def on(node, **spec):
    return {"nodeSelector": {"kubernetes.io/hostname": node}, **spec}


def layers(cluster, name):
    pods = (p for n in cluster.inspect()["nodes"] for gpu in n["gpus"] for p in gpu["pods"])
    return next(each["slices"][0]["layers"] for each in pods if each["name"] == name)


def cards(cluster, node):
    return cluster.inspect(node)["nodes"][0]["gpus"]


def keep_busy(probe, seconds):
    duration = probe.must("posix_memalign", "&", 8, 8)
    probe.call("memcpy", duration, [seconds * 10**9], 8)
    probe.must("cuLaunchKernel", load_spin(probe, "/kernel.ptx"), *[1] * 6, 0, 0, [duration], 0)


def test_a_pod_that_bypasses_the_limiter_is_ended_and_its_neighbours_keep_their_memory(cluster):
    greedy = pod("greedy", memory="4Gi", spec=on("old", hostPID=True))
    cluster.apply([greedy, pod("calm", memory="8Gi", spec=on("old"))])
    cluster.wait_running(2)
    calm, server = cluster.probe("calm").start(), cluster.probe("greedy").start()
    assert calm.allocate(7000 * MIB) == 0
    kernel = cluster.unlimited_probe("greedy").start()
    assert kernel.allocate(3300 * MIB) == 0
    eventually(lambda: "its limit is 4096 MiB. No limiter holds it" in cluster.events("greedy"))
    assert kernel.allocate(1900 * MIB) == 0
    assert kernel.process.wait(timeout=30) == 137
    assert (server.allocate(3000 * MIB), calm.allocate(500 * MIB)) == (0, 0)
    eventually(lambda: "used 5660 MiB of GPU 0, over its limit of 4096" in cluster.events("greedy"))
    answer = cluster.why("greedy", cluster.viewer_of("default"))
    assert "so aliquot ended its GPU process" in answer and "gpu-memory: 6912Mi" in answer
    assert "XLA_PYTHON_CLIENT_MEM_FRACTION=0.155" in answer
    assert "ended: default/greedy (main)" in cluster.kubectl("aliquot", "top").stdout
    eventually(lambda: layers(cluster, "calm") == ["limiter", "guard"])
    assert calm.finish() == server.finish() == ""


def test_a_pod_with_the_limiter_is_spared_and_its_excess_is_not_sold(cluster):
    cluster.apply(pod("over", memory="4Gi", spec=on("old")))
    cluster.wait_running(1)
    probe = cluster.probe("over")
    probe.must("leave-main-thread")
    probe.start()
    assert probe.allocate(probe.free_bytes()) == 0
    opaque = probe.must("cuLibraryLoadData", "&", f"'\1.global[{562 * MIB}]", *[0] * 6)
    assert probe.call("cuLibraryGetModule", "&", opaque)[0] == OUT_OF_MEMORY
    eventually(lambda: "uses 4596 MiB of GPU 0, over its limit of 4096" in cluster.why("over"))
    assert probe.allocate(2 * MIB) == OUT_OF_MEMORY
    eventually(lambda: cards(cluster, "old")[0]["unsoldMiB"] == 512)
    assert probe.finish() == ""


def test_managed_memory_that_takes_booked_room_is_told_and_costs_nobody_anything(cluster):
    pods = [
        pod(name, memory=size, spec=on("old"))
        for name, size in (("greedy", "1Gi"), ("calm", "20Gi"))
    ]
    cluster.apply(pods)
    cluster.wait_running(2)
    calm, greedy = cluster.probe("calm").start(), cluster.unlimited_probe("greedy").start()
    calm.must("cuMemAllocManaged", "&", 10000 * MIB, 1)
    greedy.must("cuMemAllocManaged", "&", 13000 * MIB, 1)
    told = "takes 10246 MiB of GPU 0 of node old that its containers have booked"
    for name in ("calm", "greedy", "old"):
        eventually(lambda name=name: told in cluster.events(name))
    assert calm.allocate(8000 * MIB) == 0
    assert calm.finish() == greedy.finish() == ""


def test_a_pod_with_a_way_around_the_limiter_is_not_shown_as_held_by_it(cluster):
    cluster.apply(pod(memory="4Gi", spec=on("old")))
    cluster.wait_running(1)
    probe = cluster.probe("tenant").start()
    eventually(lambda: layers(cluster, "tenant") == ["limiter", "guard"])
    probe.call("dlopen", "'libcuda.so.1", os.RTLD_LAZY | os.RTLD_DEEPBIND)
    assert probe.allocate(100 * MIB) == 0
    eventually(lambda: layers(cluster, "tenant") == ["guard"])
    eventually(lambda: "loaded code with RTLD_DEEPBIND" in cluster.why("tenant"))
    assert probe.finish() == ""
    eventually(lambda: layers(cluster, "tenant") == ["limiter", "guard"])


def test_a_container_that_is_over_from_its_start_is_named_with_its_own_limit(cluster):
    calls = f"cuInit 0\\ncuCtxCreate_v2 & 0 0\\ncuMemAlloc_v2 & {5000 * MIB}\\n"
    unlimited = "/old/no-preload --library-path /old:/usr/lib64 /bin/probe"
    hog = {"command": ["sh", "-c", f"(printf '{calls}'; sleep 5) | {unlimited}"]}
    members = container("small", hog, memory="1Gi"), container("large", memory="2Gi")
    cluster.apply(pod("early", *members, spec=on("old", restartPolicy="Never")))
    told = r"Container small used \d+ MiB of GPU 0, over its limit of 1024"
    eventually(lambda: re.search(told, cluster.events("early")))


def test_a_newer_driver_holds_the_cgroup_itself_even_if_it_refuses_at_first(cluster):
    cluster.inject("new", "unsupported:nvmlDeviceSetMemoryLimits")
    try:
        cluster.apply(pod(memory="4Gi", spec=on("new")))
        cluster.wait_running(1)
        eventually(lambda: "the agent tries again" in cluster.agents["new"].logged())
        assert "driver" not in layers(cluster, "tenant")
    finally:
        cluster.inject("new", "recover")
    eventually(lambda: layers(cluster, "tenant") == ["limiter", "driver", "guard"])
    assert "limiter, driver, guard" in cluster.kubectl("aliquot", "inspect", "-d").stdout
    first, second = (cluster.unlimited_probe("tenant").start() for _ in range(2))
    assert first.must("cuMemGetInfo_v2", "&", "&")[1] == 4096 * MIB
    assert (first.allocate(3000 * MIB), second.allocate(1000 * MIB)) == (0, OUT_OF_MEMORY)
    assert first.finish() == second.finish() == ""


def test_memory_beyond_the_bookings_is_shown_and_not_sold(cluster):
    cluster.apply(namespace("default", allow_unenforced="true"))
    cluster.apply(pod("trusted", container(extra=OPT_OUT, aliyun=2), spec=on("old")))
    cluster.wait_running(1)
    outsider, trusted = cluster.host_probe("old").start(), cluster.probe("trusted").start()
    assert (
        outsider.allocate((10240 - CONTEXT_MIB) * MIB),
        trusted.allocate((6144 - CONTEXT_MIB) * MIB),
    ) == (0, 0)
    eventually(lambda: cards(cluster, "old")[0]["unsoldMiB"] == 10240 + 4096)
    assert re.search(r"#  probe +10240 MiB .* unmanaged", cluster.kubectl("aliquot", "top").stdout)
    cluster.apply(pod("small", memory="7Gi", spec=on("old")))
    cluster.wait_running(2)
    cluster.apply(pod("large", memory="8Gi", spec=on("old")))
    eventually(lambda: "the most that is free on one card is 706 MiB" in cluster.why("large"))
    assert trusted.allocate(1000 * MIB) == 0
    assert trusted.process.wait(timeout=30) == 137
    assert outsider.finish() == ""
    cluster.wait_running(3)


def test_a_pod_that_uses_a_gpu_without_asking_is_reported(cluster):
    mount = {"volumeMounts": [{"name": "driver", "mountPath": "/driver"}]}
    volumes = [{"name": "driver", "hostPath": {"path": "/var/lib/driver"}}]
    cluster.apply(pod("sly", container(extra=mount), spec=on("old", volumes=volumes)))
    cluster.wait_running(1)
    probe = cluster.probe("sly", "env", "LD_LIBRARY_PATH=/driver/usr/lib64").start()
    eventually(
        lambda: f"uses {CONTEXT_MIB} MiB of GPU 0 without having asked" in cluster.events("sly")
    )
    assert probe.finish() == ""


def test_a_faulty_card_is_withheld_its_pods_are_told_and_it_returns(cluster):
    def withheld():
        return [gpu["withheld"] for gpu in cards(cluster, "new")]

    cluster.apply(pod(memory="1Gi", spec=on("new")))
    cluster.wait_running(1)
    cluster.inject("new", "xid-13:2", "xid-31:2", "xid-43:2", "xid-79:0", "xid-48:1")
    eventually(
        lambda: withheld() == ["it is lost (Xid 79)", "it had a fatal error (Xid 48)", None, None]
    )
    eventually(lambda: "GPU 0 of node new is unhealthy: it is lost" in cluster.why("tenant"))
    cluster.apply([pod("pair", gpus=2, spec=on("new")), pod("third", gpus=1, spec=on("new"))])
    eventually(lambda: cluster.get("pod/pair")["status"]["phase"] == "Running")
    assert "nodeName" not in cluster.get("pod/third")["spec"]
    cluster.agents["new"].stop(signal.SIGTERM)
    cluster.kubectl("delete", "events", "--field-selector=reason=GpuUnhealthy")
    cluster.agents["new"].start()
    eventually(lambda: "GPU 0 of node new is unhealthy: it is lost" in cluster.events("tenant"))
    assert re.search(r'(?m)^aliquot_gpu_healthy{.*gpu="0".*} 0', cluster.metrics("new"))
    eventually(lambda: withheld()[0] == "it is lost" and "guard" not in layers(cluster, "tenant"))
    cluster.inject("new", "recover")
    eventually(lambda: withheld() == [None] * 4)
    cluster.wait_running(3)
    eventually(lambda: "has recovered" in cluster.why("tenant"))


def test_while_nvml_hangs_the_guard_is_blind_and_the_agent_still_serves(cluster):
    cluster.apply(pod(memory="1Gi", spec=on("old")))
    cluster.wait_running(1)
    probe = cluster.unlimited_probe("tenant").start()
    cluster.inject("old", "nvml-hangs")
    try:
        eventually(lambda: cards(cluster, "old")[0]["blind"] == "NVML does not answer")
        assert probe.allocate(5000 * MIB) == 0
        eventually(lambda: "The guard is blind on GPU 0" in cluster.events("old"))
        assert layers(cluster, "tenant") == ["limiter"]
        assert re.search(r"(?m)^aliquot_guard_blind{.*} 1", cluster.metrics("old"))
        assert probe.allocate(2 * MIB) == 0
    finally:
        cluster.inject("old", "recover")
    assert probe.process.wait(timeout=30) == 137


def test_prometheus_takes_the_metrics_and_answers_every_query_of_the_dashboard(cluster):
    cluster.apply([pod(name, memory="2Gi", spec=on("old")) for name in ("busy", "idle")])
    cluster.apply(pod("waiting", memory="99Gi"))
    cluster.wait_running(2)
    busy, idle = (cluster.probe(name).start() for name in ("busy", "idle"))
    assert [idle.allocate(4096 * MIB) for _ in range(3)] == [OUT_OF_MEMORY] * 3
    keep_busy(busy, seconds=600)
    query = start_prometheus(cluster)

    def value(name, pod):
        return query(
            f'aliquot_container_{name}{{pod="{pod}",container="main",gpu="0",UUID=~"GPU-.*"}}'
        )

    eventually(
        lambda: [value("compute_used_ratio", name) for name in ("busy", "idle")] == [[1], [0]]
    )
    assert value("refused_allocations_total", "idle") == [3]
    assert (
        value("memory_used_bytes", "idle")
        == value("memory_peak_bytes", "idle")
        == [CONTEXT_MIB * MIB]
    )
    eventually(lambda: query('aliquot_pending_pods{namespace="default",reason="memory"}') == [1])
    for server in ("old", "new", None):
        check = [downloads.prometheus() / "promtool", "check", "metrics"]
        subprocess.run(check, input=cluster.metrics(server), text=True, check=True)

    dashboard = json.loads((MONITORING / "dashboard.json").read_text())
    expressions = [target["expr"] for panel in dashboard["panels"] for target in panel["targets"]]
    for variable in dashboard["templating"]["list"][1:]:
        expressions.append(re.sub(r"label_values\((.*), (.*)\)", r'\1{\2!=""}', variable["query"]))
    for expression in expressions:
        filled = re.sub(r"\$(node|namespace)", ".*", expression).replace("$__rate_interval", "1m")
        eventually(lambda filled=filled: query(filled), seconds=20)
    for name in re.findall(r"\baliquot_\w+", (MONITORING / "alerts.yaml").read_text()):
        assert query(name), name

    assert busy.finish() == idle.finish() == ""
    cluster.kubectl("delete", "pod/idle", "--now")
    eventually(lambda: not query('{pod="idle"}'))


def test_both_servers_report_readiness_log_json_and_stop_cleanly(cluster):
    for name, server in ((None, cluster.control), ("old", cluster.agents["old"])):
        assert [cluster.http_get(name, path) for path in ("healthz", "readyz")] == ["ok", "ok"]
        assert server.stop(signal.SIGTERM) == 0
        entries = [json.loads(line) for line in server.logged().splitlines()]
        assert entries[-1]["message"] == "stopped"
        assert all(entry.keys() >= {"time", "level", "message"} for entry in entries)
        server.start()
    cluster.wait_until_serving()
