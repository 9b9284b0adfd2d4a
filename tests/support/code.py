"""Modules, libraries and graphs of a given size, for a probe. They suit a real driver too."""

import os
import tempfile

from tests.support.probe import MIB

ONE_THREAD = [1] * 6


def image(folder, global_mib=0, stack_bytes=0, is_opaque=False):
    """The path of PTX whose kernel `work` touches a variable and a stack of those sizes.

    Only the simulator reads an opaque one. It stands for a format that the limiter does not know.
    """
    lines = [".version 7.0", ".target sm_70", ".address_size 64"]
    body = [".reg .u64 %offset, %at;", ".reg .u32 %word;", ".reg .pred %odd;"]
    body.append("ld.param.u64 %offset, [offset];")
    if global_mib:
        lines.append(f".visible .global .align 4 .b8 table[{global_mib * MIB}];")
        body += ["mov.u64 %at, table;", "st.global.u32 [%at], 1;"]
    if stack_bytes:  # The offset is zero, which the compiler cannot know.
        body[:0] = [f".local .align 4 .b8 frame[{stack_bytes}];"]
        body += ["mov.u64 %at, frame;", "add.u64 %at, %at, %offset;", "st.local.u32 [%at], 2;"]
        body += ["add.u64 %at, %at, %offset;", "ld.local.u32 %word, [%at];"]
        body += ["setp.eq.u32 %odd, %word, 1;", "@%odd st.global.u32 [%offset], %word;"]
    lines += [".visible .entry work(.param .u64 offset)", "{", *body, "ret;", "}"]
    descriptor, path = tempfile.mkstemp(".ptx", dir=folder)
    with os.fdopen(descriptor, "w") as file:
        file.write("\1" * is_opaque + "\n".join(lines) + "\n")
    return path


def load_module(probe, path):
    """The status, and the kernel."""
    status, module = probe.call("cuModuleLoadData", "&", f"<{path}")
    return (status, 0) if status else probe.call("cuModuleGetFunction", "&", module, "'work")


def load_library(probe, path, options=(0, 0, 0)):
    status, library = probe.call("cuLibraryLoadData", "&", f"<{path}", 0, 0, 0, *options)[:2]
    return (status, 0) if status else probe.call("cuLibraryGetKernel", "&", library, "'work")


def load_preserved_library(probe, path):
    """With CU_LIBRARY_BINARY_IS_PRESERVED, the image may be read at any later time."""
    return load_library(probe, path, ([1], [1], 1))


def launch(probe, kernel, stream=0):
    """The status. Every argument of the kernel is zero."""
    zero = probe.must("zero")
    return probe.call("cuLaunchKernel", kernel, *ONE_THREAD, 0, stream, [zero], 0)[0]


def captured(probe, kernel, nodes):
    """The status, and a graph of that many launches."""
    stream = probe.must("cuStreamCreate", "&", 1)
    probe.must("cuStreamBeginCapture_v2", stream, 0)
    status = next(filter(None, (launch(probe, kernel, stream) for _ in range(nodes))), 0)
    ended, graph = probe.call("cuStreamEndCapture", stream, "&")
    probe.must("cuStreamDestroy_v2", stream)
    return status or ended, graph


def instantiate(probe, graph):
    return probe.call("cuGraphInstantiateWithFlags", "&", graph, 0)


def fill(probe, largest_mib=1024):
    """Allocates until it is refused, in ever smaller pieces. Returns their addresses."""
    addresses, mib = [], largest_mib
    while mib >= 2:
        status, address = probe.call("cuMemAlloc_v2", "&", mib * MIB)
        addresses += [address] * (status == 0)
        mib //= 1 if status == 0 else 2
    return addresses
