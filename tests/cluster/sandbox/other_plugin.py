"""A device plugin with NVIDIA's replica ids: `other_plugin.py CDI_SPEC RESOURCE REPLICAS`.

It offers the spec's first MIG instance if RESOURCE names one, and otherwise its first card.
Under a name of Volcano's its ids only count, as that plugin's do, and it gives out the last card.
"""

import asyncio
import json
import shutil
import sys
from pathlib import Path

import grpc

from aliquot.agent.kubelet.api import decode, encode

FOLDER = Path("/var/lib/kubelet/device-plugins")


def handler(ids, chosen):
    async def options(request, context):
        return encode("DevicePluginOptions")

    async def list_and_watch(request, context):
        yield encode(
            "ListAndWatchResponse", devices=[{"id": id, "health": "Healthy"} for id in ids]
        )
        await asyncio.Future()

    async def allocate(request, context):
        cards = (
            {chosen or id.partition("::")[0] for id in c.ids}
            for c in decode("DeviceIdsByContainer", request).containers
        )
        answers = [
            {"cdi_devices": [{"name": f"nvidia.com/gpu={u}"} for u in uuids]} for uuids in cards
        ]
        return encode("AllocateResponse", containers=answers)

    methods = {
        "GetDevicePluginOptions": grpc.unary_unary_rpc_method_handler(options),
        "ListAndWatch": grpc.unary_stream_rpc_method_handler(list_and_watch),
        "Allocate": grpc.unary_unary_rpc_method_handler(allocate),
    }
    return grpc.method_handlers_generic_handler("v1beta1.DevicePlugin", methods)


async def serve(spec, resource, replicas):
    shutil.copy(spec, "/run/cdi/nvidia.json")
    kind = "MIG" if "mig-" in resource else "GPU"
    uuids = [d["name"] for d in json.loads(Path(spec).read_text())["devices"] if kind in d["name"]]
    chosen, mark = (uuids[-1], "-") if resource.startswith("volcano.sh/") else (None, "::")
    suffixes = [f"{mark}{n}" for n in range(int(replicas))] if replicas != "1" else [""]
    endpoint = f"{resource.partition('/')[2]}.sock"
    (FOLDER / endpoint).unlink(missing_ok=True)
    server = grpc.aio.server(handlers=[handler([uuids[0] + suffix for suffix in suffixes], chosen)])
    server.add_insecure_port(f"unix:{FOLDER / endpoint}")
    await server.start()
    request = encode(
        "RegisterRequest", version="v1beta1", endpoint=endpoint, resource_name=resource
    )
    settings = [("grpc.default_authority", "localhost")]
    async with grpc.aio.insecure_channel(f"unix:{FOLDER}/kubelet.sock", settings) as channel:
        await channel.unary_unary("/v1beta1.Registration/Register")(request)
    await server.wait_for_termination()


if __name__ == "__main__":
    asyncio.run(serve(*sys.argv[1:]))
