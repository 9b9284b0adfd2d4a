"""Every way to take GPU memory, as calls to a probe. They suit a real driver too.

A way takes a probe and a size, and returns the status and a function that gives the memory back.
For a multiple of 32 MiB it takes exactly that much, and for one byte more it takes more.
"""

import platform
from functools import partial
from pathlib import Path

from tests.support.probe import MIB

SPIN = Path(__file__).with_name("spin.ptx")
BLOCK = 2 * MIB
PINNED, MANAGED = 1, 2
HOST = 2
FLOATS = 0x20 | 4 << 32  # four to an element
ROW = 8192  # elements, or 128 KiB
HEAP, STACK = 2, 0


def on_device(number=0):
    return 1 | number << 32


def properties(location=None, kind=PINNED, shareable=False):
    return [kind | shareable << 32, location or on_device()]


def rows(size, row_bytes=16 * ROW):
    return -(-size // row_bytes)


def _simple(call, arguments, free):
    def take(probe, size):
        status, handle, *_ = probe.call(call, "&", *arguments(size))
        return status, lambda: probe.must(free, handle)

    return take


def default_pool(probe):
    return probe.must("cuDeviceGetDefaultMemPool", "&", 0)


def _stream_ordered(suffix, probe, size):
    status, address = probe.call(f"cuMemAllocAsync{suffix}", "&", size, 0)

    def give_back():
        probe.must(f"cuMemFreeAsync{suffix}", address, 0)
        probe.must(f"cuStreamSynchronize{suffix}", 0)

    return status, give_back


def _own_pool(suffix, kind, probe, size):
    pool = probe.must("cuMemPoolCreate", "&", properties(kind=kind))[0]
    status, address = probe.call(f"cuMemAllocFromPoolAsync{suffix}", "&", size, pool, 0)
    probe.must("cuCtxSynchronize")
    probe.must("cuMemPoolDestroy", pool)
    return status, lambda: probe.must("cuMemFree_v2", address)


def create_physical(probe, size, **settings):
    return probe.call("cuMemCreate", "&", rows(size, BLOCK) * BLOCK, properties(**settings), 0)[:2]


def map_physical(probe, size, handle):
    address = probe.must("cuMemAddressReserve", "&", size, 0, 0, 0)
    probe.must("cuMemMap", address, size, 0, handle, 0)
    probe.must("cuMemSetAccess", address, size, [on_device(), 3], 1)
    return address


def _physical(probe, size):
    status, handle = create_physical(probe, size)
    return status, lambda: probe.must("cuMemRelease", handle)


def _mapped_then_released(probe, size):
    status, handle = create_physical(probe, size)
    if status:
        return status, None
    address = map_physical(probe, size, handle)
    probe.must("cuMemRelease", handle)
    return status, lambda: probe.must("cuMemUnmap", address, size)


def add_allocation_node(probe, graph, size, call="cuGraphAddMemAllocNode", after=None):
    """The status, the node and its address."""
    node = [*properties(), *[0] * 11, size, 0]
    if call != "cuGraphAddMemAllocNode":
        node = [10, 0, *node]
    edges = [0] if call.endswith(("_v2", "_v3")) else []
    earlier = [after] if after else 0
    answer = probe.call(call, "&", graph, earlier, *edges, int(bool(after)), node)
    return answer[0], answer[1], answer[-1]


INSTANTIATE = {
    "cuGraphInstantiate": (0, 0, 0),
    "cuGraphInstantiate_v2": (0, 0, 0),
    "cuGraphInstantiateWithFlags": (0,),
    "cuGraphInstantiateWithParams": ([2, 0, 0, 0],),  # and upload
    "cuGraphInstantiateWithParams_ptsz": ([2, 0, 0, 0],),
}


def _launched(probe, graph, address, instantiate, steps):
    status, executable, *_ = probe.call(instantiate, "&", graph, *INSTANTIATE[instantiate])
    for step in steps:
        status = status or probe.call(step, executable, 0)[0]
    probe.must("cuCtxSynchronize")
    if executable:
        probe.must("cuGraphExecDestroy", executable)
    probe.must("cuGraphDestroy", graph)

    def give_back():
        probe.must("cuMemFree_v2", address)
        probe.must("cuDeviceGraphMemTrim", 0)

    return status, give_back


def _graph(add, instantiate, steps, probe, size):
    graph = probe.must("cuGraphCreate", "&", 0)
    status, _, address = add_allocation_node(probe, graph, size, add)
    if status:
        probe.must("cuGraphDestroy", graph)
        return status, None
    return _launched(probe, graph, address, instantiate, steps)


def _captured(probe, size):
    probe.must("cuStreamBeginCapture_v2_ptsz", 0, 0)
    address = probe.must("cuMemAllocAsync_ptsz", "&", size, 0)
    graph = probe.must("cuStreamEndCapture_ptsz", 0, "&")
    return _launched(probe, graph, address, "cuGraphInstantiateWithFlags", ["cuGraphLaunch"])


def _raised_limit(limit, probe, size):
    before = probe.must("cuCtxGetLimit", "&", limit)
    status = probe.call("cuCtxSetLimit", limit, before + size)[0]
    return status, lambda: probe.must("cuCtxSetLimit", limit, before)


def _shape(size):
    return [ROW, rows(size), 0, FLOATS, 0]


_LAUNCH, _UPLOAD = ["cuGraphLaunch"], ["cuGraphUpload", "cuGraphLaunch"]
_PER_THREAD = ["cuGraphUpload_ptsz", "cuGraphLaunch_ptsz"]
_NODE = "cuGraphAddMemAllocNode"

WAYS = {
    "plain": _simple("cuMemAlloc_v2", lambda size: [size], "cuMemFree_v2"),
    "managed": _simple("cuMemAllocManaged", lambda size: [size, 1], "cuMemFree_v2"),
    "pitched": _simple(
        "cuMemAllocPitch_v2", lambda size: ["&", 4, rows(size, 512), 4], "cuMemFree_v2"
    ),
    "stream-ordered": partial(_stream_ordered, ""),
    "stream-ordered, per thread": partial(_stream_ordered, "_ptsz"),
    "destroyed pool": partial(_own_pool, "", PINNED),
    "destroyed pool, per thread": partial(_own_pool, "_ptsz", PINNED),
    "physical": _physical,
    "mapped, then released": _mapped_then_released,
    "array": _simple(
        "cuArrayCreate_v2", lambda size: [[ROW, rows(size), FLOATS]], "cuArrayDestroy"
    ),
    "3D array": _simple("cuArray3DCreate_v2", lambda size: [_shape(size)], "cuArrayDestroy"),
    "mipmap": _simple(
        "cuMipmappedArrayCreate", lambda size: [_shape(size), 1], "cuMipmappedArrayDestroy"
    ),
    "graph": partial(_graph, _NODE, "cuGraphInstantiateWithFlags", _LAUNCH),
    "graph, uploaded": partial(_graph, _NODE, "cuGraphInstantiate_v2", _UPLOAD),
    "graph, per thread": partial(_graph, _NODE, "cuGraphInstantiate", _PER_THREAD),
    "graph, uploaded at once": partial(
        _graph, "cuGraphAddNode", "cuGraphInstantiateWithParams", _LAUNCH
    ),
    "graph, at once, per thread": partial(
        _graph, "cuGraphAddNode_v2", "cuGraphInstantiateWithParams_ptsz", _LAUNCH
    ),
    "captured graph": _captured,
    "heap limit": partial(_raised_limit, HEAP),
}

# A real driver may lack these, or take them only in a context of the first API version.
RARE_WAYS = {
    "legacy": _simple("cuMemAlloc", lambda size: [size], "cuMemFree"),
    "legacy pitched": _simple(
        "cuMemAllocPitch", lambda size: ["&", 4, rows(size, 512), 4], "cuMemFree"
    ),
    "legacy array": _simple(
        "cuArrayCreate", lambda size: [[ROW | rows(size) << 32, FLOATS]], "cuArrayDestroy"
    ),
    "legacy 3D array": _simple(
        "cuArray3DCreate", lambda size: [[ROW | rows(size) << 32, 0x20 << 32, 4]], "cuArrayDestroy"
    ),
    "managed pool": partial(_own_pool, "", MANAGED),
    "graph, newest node": partial(
        _graph, "cuGraphAddNode_v3", "cuGraphInstantiateWithFlags", _LAUNCH
    ),
    "printf limit": partial(_raised_limit, 1),
}


def load_spin(probe, path=SPIN):
    return probe.must(
        "cuModuleGetFunction", "&", probe.must("cuModuleLoadData", "&", f"<{path}"), "'spin"
    )


def launch(probe, function):
    probe.must("cuLaunchKernel", function, 1, 1, 1, 1, 1, 1, 0, 0, [probe.must("zero")], 0)
    probe.must("cuCtxSynchronize")


def launch_for(probe, function, milliseconds, stream=0):
    """It does not wait. Returns the status."""
    duration = probe.must("posix_memalign", "&", 8, 8)
    probe.call("memcpy", duration, [int(milliseconds * 10**6)], 8)
    status = probe.call("cuLaunchKernel", function, *[1] * 6, 0, stream, [duration], 0)[0]
    probe.call("free", duration)
    return status


def green_stream(probe):
    """A stream of a green context that has the whole device."""
    address = probe.must("posix_memalign", "&", 64, 1024)
    probe.call("memset", address, 0, 1024)
    probe.must("cuDeviceGetDevResource", 0, address, 1)
    description = probe.must("cuDevResourceGenerateDesc", "&", address, 1)
    green = probe.must("cuGreenCtxCreate", "&", description, 0, 1)
    probe.call("free", address)
    return probe.must("cuGreenCtxStreamCreate", "&", green, 1, 0)


def open_ipc(probe, handle, call="cuIpcOpenMemHandle_v2"):
    """The handle is 64 bytes by value: on the stack on x86-64, and by reference on arm64."""
    arguments = [1, 0, 0, 0, 0, *handle] if platform.machine() == "x86_64" else [handle, 1]
    return probe.call(call, "&", *arguments)[:2]
