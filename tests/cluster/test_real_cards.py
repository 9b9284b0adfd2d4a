"""Cards that differ from the usual simulated one, on the real cluster."""

from tests.support.builders import pod
from tests.support.commands import eventually

GPUS = {"n1": ["NVIDIA H100", "NVIDIA GB10"]}


def test_a_card_with_unified_memory_is_withheld_and_the_agent_serves_the_other(cluster):
    cluster.apply(pod(memory="4Gi"))
    cluster.wait_running(1)
    served, unified = cluster.inspect()["nodes"][0]["gpus"]
    assert [each["name"] for each in served["pods"]] == ["tenant"]
    assert "shares the host's" in unified["withheld"] and not unified["pods"]
    eventually(lambda: "shares the host's" in cluster.kubectl("aliquot", "top").stdout)


def test_admission_warns_of_a_slice_too_small_for_its_card(cluster):
    said = [cluster.apply(pod(f"of-{mib}", memory=f"{mib}Mi")).stderr for mib in (512, 640)]
    assert "512 MiB has no room for a CUDA context on NVIDIA H100" in said[0]
    assert "no room" not in said[1]
