"""`plan` against the two servers' own handlers, over HTTP, for arbitrary manifests."""

import asyncio
import base64
import copy
import json

import jsonpatch
from aiohttp import web
from aiohttp.test_utils import TestClient, TestServer
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from aliquot.admission.kinds import KINDS
from aliquot.control.scheduler.cache import Cache
from aliquot.control.scheduler.extender import Extender
from aliquot.control.scheduler.nominations import Nominations
from aliquot.control.scheduler.preemption import Preemptor
from aliquot.control.webhook.handlers import FORGERY_PATH, PATH, Webhook
from aliquot.kube.objects import LiveNode
from aliquot.model.assignment import Assignment
from aliquot.model.codec import decode
from aliquot.model.names import ASSIGNMENT_ANNOTATION, REQUEST_ANNOTATION
from aliquot.model.podspec import field_at
from aliquot.model.quota import parse_quota
from tests.support.builders import SIDECAR, container, env, pod, quota, time_slicing, workload
from tests.support.planning import Planning, gpu_node

NODES = [
    gpu_node("plain", count=2),
    gpu_node("sliced", 24000, "A30", time_slicing(4, renameByDefault=True), count=2),
    gpu_node("mig", 40960, "A100", {"flags": {"migStrategy": "mixed"}}, mig=["3g.20gb", "2g.10gb"]),
]
LIMITS = st.sampled_from(
    [
        *({}, {"nvidia": 0}, {"nvidia": 0.25}, {"nvidia": 1}, {"nvidia": 1.5}, {"gpus": 2}),
        *({"aliyun": 2}, {"memory": "1.1Gi", "compute": 5}, {"shared": 1}, {"shared": 3}),
        *({"gpumem": "3k"}, {"nvidia": 2, "gpumem_percent": 25}, {"huawei": 16}),
        *({"vgpus": 1, "vgpu_memory": 900}, {"nvidia.com/mig-2g.10gb": 1}, {"amd.com/gpu": 1}),
    ]
)
EXTRAS = st.sampled_from([{}] * 6 + [env(NVIDIA_VISIBLE_DEVICES="all"), env(CGPU_DISABLE="true")])
ANNOTATIONS = st.sampled_from(
    [{}] * 4
    + [{"gpu-fraction": "0.25"}, {"gpu-memory": "2000"}, {"pod-group-name": "g"}]
    + [{"nvidia.com/vgpu-mode": "mig"}, {"nvidia.com/use-gputype": "a30,t4"}]
)


@st.composite
def manifests(draw):
    mains = [
        container(f"c{n}", draw(EXTRAS), **draw(LIMITS)) for n in range(draw(st.integers(1, 2)))
    ]
    inits = [
        container(f"i{n}", draw(st.sampled_from([{}, SIDECAR])), **draw(LIMITS))
        for n in range(draw(st.sampled_from([0, 0, 1, 2])))
    ]
    scheduler = draw(st.sampled_from(["default-scheduler"] * 3 + ["volcano", "other"]))
    spec = {"initContainers": inits, "schedulerName": scheduler}
    manifest = pod("p", *mains, spec=spec, metadata={"annotations": draw(ANNOTATIONS)})
    kind = draw(st.sampled_from(["Pod", "Deployment", "CronJob"]))
    return manifest if kind == "Pod" else workload(kind, manifest)


class Api:
    """The two calls that the handlers make."""

    async def get(self, path):
        return {"metadata": {}}

    async def bind(self, pod, node):
        self.bound = node, decode(pod["annotations"][ASSIGNMENT_ANNOTATION], Assignment)


async def review(http, manifest, path):
    """The object as patched, or None if it is refused."""
    question = {"uid": "u", "operation": "CREATE", "namespace": "default", "object": manifest}
    question["kind"] = {"kind": manifest["kind"]}
    answer = (await (await http.post(path, json={"request": question})).json())["response"]
    patch = json.loads(base64.b64decode(answer.get("patch", "W10=")))
    return jsonpatch.apply_patch(manifest, patch) if answer["allowed"] else None


async def admit_as_the_api_server_would(http, manifest):
    once = await review(http, manifest, FORGERY_PATH) and await review(http, manifest, PATH)
    assert not once or await review(http, once, PATH) == once
    if not once or once["kind"] == "Pod":
        return once
    template = copy.deepcopy(field_at(once, KINDS[once["kind"]].pod_path))
    return await admit_as_the_api_server_would(http, {"kind": "Pod", **template})


async def fate(http, api, manifest, uid):
    made = await admit_as_the_api_server_would(http, manifest)
    if not made or REQUEST_ANNOTATION not in made["metadata"].get("annotations", {}):
        return ("ignored" if made else "refused"), None
    made["metadata"] |= {"uid": uid, "name": uid, "namespace": "default"}
    question = {"Pod": made, "NodeNames": [node["name"] for node in NODES]}
    question["NodeNames"] = (await (await http.post("/filter", json=question)).json())["NodeNames"]
    if not question["NodeNames"]:
        return "pending", None
    scores = await (await http.post("/prioritize", json=question)).json()
    best = max(scores, key=lambda score: score["Score"])["Host"]
    choice = {"PodName": uid, "PodNamespace": "default", "PodUID": uid, "Node": best}
    assert await (await http.post("/bind", json=choice)).json() == {"Error": ""}
    return "placed", api.bound


async def fates(cluster, limit, objects):
    api, cache = Api(), Cache(cluster.config, lambda: 0.0)
    for node in cluster.nodes:
        cache.see_node(node.name, LiveNode(node.name, "", node.inventory))
    cache.see_quota("default/gpus", parse_quota(limit))
    application = web.Application()
    application.add_routes(Webhook(api, cache.placer).routes())
    application.add_routes(
        Extender(api, cache, Preemptor(api, cache, Nominations(cache, lambda: 0.0))).routes()
    )
    async with TestClient(TestServer(application)) as http:
        return [await fate(http, api, each, str(n)) for n, each in enumerate(objects)]


@settings(max_examples=120, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.lists(manifests(), min_size=1, max_size=10),
    st.sampled_from(["isolate", "isolate", "schedule-only", "ignore"]),
    st.sampled_from([quota(), quota(memory="24Gi"), quota(nvidia=2)]),
)
def test_rewriting_twice_changes_nothing_and_plan_agrees(tmp_path, objects, switch, limit):
    planned = Planning(tmp_path, NODES, nvidiaGpu=switch)
    planned(limit, *objects)
    expected = [(p.status, p.node and (p.node.name, p.assignment)) for p in planned.pods]
    # A plan goes on as if a pod that waits its turn had started.
    waits = [n for n, p in enumerate(planned.pods) if any("is kept for" in w for w in p.warnings)]
    expected = [*expected[: waits[0]], ("pending", None)] if waits else expected
    assert asyncio.run(fates(planned.cluster, limit, objects[: len(expected)])) == expected
