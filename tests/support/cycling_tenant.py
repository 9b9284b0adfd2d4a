"""Keeps changing its GPU memory, and reads all of it back each time. It prints a dot for each."""

import ctypes
import os
import random
import sys
import time

SIZE, BLOCK = 1 << 16, 2 << 20
cuda, chance = ctypes.CDLL("libcuda.so.1"), random.Random(sys.argv[1])
context, address = ctypes.c_void_p(), ctypes.c_uint64()


def must(name, *arguments):
    if status := getattr(cuda, name)(*arguments):
        sys.exit(f"{name} gave {status}")


def read(offset):
    found = ctypes.create_string_buffer(SIZE)
    must("cuMemcpyDtoH_v2", found, ctypes.c_uint64(address.value + offset), SIZE)
    return found.raw


must("cuInit", 0)
must("cuDevicePrimaryCtxRetain", ctypes.byref(context), 0)
must("cuCtxSetCurrent", context)
must("cuMemAlloc_v2", ctypes.byref(address), ctypes.c_size_t(2 * BLOCK))
while True:
    data, byte = chance.randbytes(SIZE), chance.randrange(256)
    must("cuMemcpyHtoD_v2", address, data, SIZE)
    must("cuMemsetD8_v2", ctypes.c_uint64(address.value + BLOCK), byte, ctypes.c_size_t(BLOCK))
    time.sleep(chance.choice((0, 0.01, 0.03)))
    if (read(0), read(BLOCK)) != (data, bytes([byte]) * SIZE):
        sys.exit("a byte has changed")
    os.write(1, b".")
