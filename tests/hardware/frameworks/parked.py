"""parked.py torch|driver MIB: keeps data on the GPU, and compares it at each line that it reads.

It ends by itself with its input.
"""

import ctypes
import random
import sys

MIB = 1 << 20


def with_torch(mib):
    import torch

    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(1024, 1024), torch.nn.ReLU()).cuda()
    data = torch.randn(mib * MIB // 4096, 1024, device="cuda")
    kept, answer = data.cpu(), model(data[:256]).detach().cpu()
    return lambda: torch.equal(data.cpu(), kept) and torch.equal(model(data[:256]).cpu(), answer)


def with_the_driver(mib):
    cuda, context, address = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p(), ctypes.c_uint64()
    size, kept = ctypes.c_size_t(mib * MIB), random.Random(0).randbytes(MIB) * mib
    assert not (cuda.cuInit(0) or cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0))
    assert not (cuda.cuCtxSetCurrent(context) or cuda.cuMemAlloc_v2(ctypes.byref(address), size))
    assert not cuda.cuMemcpyHtoD_v2(address, kept, size)

    def is_intact():
        found = ctypes.create_string_buffer(mib * MIB)
        return not cuda.cuMemcpyDtoH_v2(found, address, size) and found.raw == kept

    return is_intact


compare = (with_torch if sys.argv[1] == "torch" else with_the_driver)(int(sys.argv[2]))
print("ready", flush=True)
for _ in sys.stdin:
    print("intact" if compare() else "changed", flush=True)
