"""The agent never leaves a kubelet without seats, or waiting, for good."""

import asyncio
import subprocess
import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace

import grpc
import pytest

from aliquot.agent.kubelet import registration
from aliquot.agent.kubelet.api import VERSION, decode, encode
from aliquot.agent.kubelet.plugin import SEATS, DevicePlugin

WATCHED = """
import asyncio, time
from aliquot.serving.lifetime import end_if_stuck

async def main():
    watching = asyncio.create_task(end_if_stuck(2))
    await asyncio.sleep(0)
    {wait}

asyncio.run(main())
"""


async def start_kubelet(folder, registrations):
    async def register(request, context):
        registrations.put_nowait(decode("RegisterRequest", request).endpoint)
        return encode("Empty")

    methods = {"Register": grpc.unary_unary_rpc_method_handler(register)}
    handler = grpc.method_handlers_generic_handler(f"{VERSION}.Registration", methods)
    server = grpc.aio.server(handlers=[handler])
    server.add_insecure_port(f"unix:{folder / registration.KUBELET_SOCKET}")
    await server.start()
    return server


def test_a_kubelet_that_accepts_the_plugin_and_never_lists_it_is_asked_again(monkeypatch):
    monkeypatch.setattr(registration, "LISTING_SECONDS", 0.1)

    async def scenario(folder):
        registrations, changes = asyncio.Queue(), asyncio.Queue()
        kubelet = await start_kubelet(folder, registrations)
        for left_behind in ("aliquot.sock", "aliquot-0123abcd.sock", "other.sock"):
            (folder / left_behind).touch()
        plugin = DevicePlugin(folder, handoff=None)
        told = SimpleNamespace(notify=lambda: changes.put_nowait(plugin.is_registered))
        staying = asyncio.create_task(registration.stay_registered(plugin, told))
        first = await registrations.get()
        assert await changes.get() is False
        monkeypatch.setattr(registration, "LISTING_SECONDS", 60)
        second = await registrations.get()
        assert first != second
        assert {path.name for path in folder.iterdir()} == {"kubelet.sock", "other.sock", second}
        async with grpc.aio.insecure_channel(f"unix:{folder / second}") as agent:
            listing = agent.unary_stream(f"/{VERSION}.DevicePlugin/ListAndWatch")(encode("Empty"))
            assert len(decode("ListAndWatchResponse", await listing.read()).devices) == SEATS
            assert await changes.get() is True
        staying.cancel()
        await asyncio.wait([staying])
        await kubelet.stop(None)

    with tempfile.TemporaryDirectory() as folder:  # A socket's path must be short.
        asyncio.run(asyncio.wait_for(scenario(Path(folder)), 30))


@pytest.mark.parametrize(("wait", "status"), [("time.sleep(60)", 1), ("await asyncio.sleep(3)", 0)])
def test_only_a_server_whose_loop_stands_ends_itself_and_says_where(wait, status):
    program = WATCHED.format(wait=wait)
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert (result.returncode, "in main" in result.stderr) == (status, bool(status))


def test_the_descriptor_set_is_that_of_the_proto_file(tmp_path):
    folder = Path(registration.__file__).parent
    command = ["-m", "grpc_tools.protoc", f"-I{folder}", f"-o{tmp_path / 'set'}", "api.proto"]
    subprocess.run([sys.executable, *command], check=True)
    assert (tmp_path / "set").read_bytes() == (folder / "api.binpb").read_bytes(), "make format"


def test_an_answer_has_the_kubelets_field_numbers():
    answer = {"envs": {"A": "b"}, "mounts": [{"container_path": "/m"}]}
    answer |= {"annotations": {"k": "v"}, "cdi_devices": [{"name": "d"}]}
    wire = b'\n\6\n\1A\x12\1b\x12\4\n\2/m"\6\n\1k\x12\1v*\3\n\1d'
    assert encode("ContainerAllocateResponse", **answer) == wire
