"""The limiter inside containers, and the agent's part in it."""

from aliquot.model.grant import HEADROOM_MIB
from native import build
from tests.cluster.sandbox.images import UNTIL_STOPPED, busybox_files
from tests.cluster.sandbox.oci import layer_of, libraries_of, write_image
from tests.support import downloads
from tests.support.builders import container, pod
from tests.support.commands import eventually
from tests.support.probe import MIB, OUT_OF_MEMORY, compile_probe
from tests.support.ways import launch, load_spin

GPUS = {"good": ["NVIDIA A30:24258"], "no-cdi": ["NVIDIA A30:24258"]}


def on(node):
    return {"nodeSelector": {"kubernetes.io/hostname": node}}


def slices_of(cluster, node):
    (found,) = (each for each in cluster.inspect()["nodes"] if each["name"] == node)
    return [piece for tenant in found["gpus"][0]["pods"] for piece in tenant["slices"]]


def test_every_kind_of_program_starts_and_shares_the_one_budget(cluster):
    cluster.apply(pod(memory="4Gi", spec=on("good")))
    cluster.wait_running(1)
    hello = cluster.execute("tenant", "hello")
    assert (hello.stdout, hello.stderr) == ("musl\n", "")

    old_glibc = ("/old/ld-2.17.so", "--library-path", "/old:/usr/lib64")
    wrappers = [old_glibc, ("su", "-", "user", "-c"), ("env", "-i", "LD_PRELOAD=libm.so.6")]
    probes = [cluster.probe("tenant", *wrapper).start() for wrapper in wrappers]
    for probe in probes:
        probe.send("cuMemAlloc_v2", "&", 3072 * MIB)
    assert sorted(probe.receive()[0] for probe in probes) == [0, OUT_OF_MEMORY, OUT_OF_MEMORY]
    assert [probe.nvml_mib()[0] for probe in probes] == [4096] * 3
    assert [probe.finish() for probe in probes] == [""] * 3


def test_an_images_own_preload_list_takes_effect_behind_the_limiter(cluster, tmp_path):
    probe, name = compile_probe(tmp_path / "probe", build.portable_compiler()), "localhost/own:1"
    files = busybox_files() | libraries_of(downloads.nvidia_smi(), probe) | {"bin/probe": probe}
    files["etc/ld.so.preload"] = b"/usr/lib64/libcuda.so.1\n/opt/absent.so\n"
    command = ["sh", "-c", f"nvidia-smi -L; {UNTIL_STOPPED[-1]}"]
    archive = cluster.plane.folder / "own.tar"
    write_image(archive, name, layer_of(files), {"Cmd": command, "Env": ["PATH=/usr/bin:/bin"]})
    cluster.nodes["good"].place.run("ctr", "-n", "k8s.io", "images", "import", archive)
    rights = {"runAsUser": 1000, "readOnlyRootFilesystem": True}
    own = container(extra={"image": name, "securityContext": rights}, memory="2Gi")
    cluster.apply(pod("tenant", own, spec=on("good")))
    cluster.wait_running(1)
    eventually(lambda: "'/opt/absent.so'" in cluster.kubectl("logs", "tenant").stdout)
    assert "libcuda.so.1" not in cluster.kubectl("logs", "tenant").stdout
    probe = cluster.probe("tenant").start()
    assert probe.allocate(3072 * MIB) == OUT_OF_MEMORY and probe.nvml_mib()[0] == 2048
    probe.finish()


def test_the_agent_corrects_the_charge_for_what_the_limiter_cannot_see(cluster):
    cluster.apply(pod(memory="2Gi", spec=on("good")))
    cluster.wait_running(1)
    probe = cluster.probe("tenant").start()
    function = load_spin(probe, "/kernel.ptx")
    assert probe.allocate(probe.free_bytes()) == 0
    launch(probe, function)
    query = ("nvidia-smi", "--query-compute-apps=used_memory", "--format=csv,noheader,nounits")
    node = cluster.nodes["good"].place
    used = node.run("env", "LD_LIBRARY_PATH=/var/lib/driver/usr/lib64", *query).stdout
    assert int(used) == 2048 - HEADROOM_MIB + 2
    probe.finish()


def test_a_limiter_that_the_loader_cannot_read_is_reported(cluster):
    (limiter,) = cluster.nodes["good"].place.path("/var/lib/aliquot").glob("*/libaliquot.so")
    limiter.chmod(0o700)
    try:
        user = {"securityContext": {"runAsUser": 1000}}
        cluster.apply(pod("tenant", container(extra=user, memory="1Gi"), spec=on("good")))
        eventually(
            lambda: "runs without the limiter: its file is not readable" in cluster.events("tenant")
        )
        eventually(lambda: slices_of(cluster, "good")[0]["limiter"] is False)
        assert "unenforced: its file" in cluster.kubectl("aliquot", "inspect", "-d").stdout
    finally:
        limiter.chmod(0o755)


def test_a_runtime_that_ignores_cdi_is_reported_and_its_node_withheld(cluster):
    cluster.apply(pod(memory="1Gi", spec=on("no-cdi")))

    def reported():
        pieces = slices_of(cluster, "no-cdi")
        if any(piece["limiter"] for piece in pieces):
            raise RuntimeError("shown as held by a limiter that is not there")
        return pieces and pieces[0]["limiter"] is False

    eventually(reported)
    assert "ignores CDI" in cluster.events("tenant")
    assert "NVIDIA_VISIBLE_DEVICES=void" in cluster.execute("tenant", "env").stdout
    cluster.apply(pod("next", memory="1Gi", spec=on("no-cdi")))
    eventually(lambda: "because the container runtime ignores CDI" in cluster.events("next"))
