import ctypes

from cuda.bindings import driver
from cuda.core import Device, LaunchConfig, LegacyPinnedMemoryResource, Program, launch

SOURCE = 'extern "C" __global__ void add_one(char *bytes) { bytes[threadIdx.x] += 1; }'
SIZE = 256

device = Device()
device.set_current()
stream = device.create_stream()


def total_bytes():
    return driver.cuMemGetInfo()[2]


def allocate(size):
    device.allocate(size, stream=stream)


def is_out_of_memory(error):
    return type(error).__module__.startswith("cuda.core") and "OUT_OF_MEMORY" in str(error)


def add():
    kernel = Program(SOURCE, "c++").compile("cubin").get_kernel("add_one")
    values, result = (
        device.allocate(SIZE, stream=stream),
        LegacyPinnedMemoryResource().allocate(SIZE),
    )
    values.fill(2, stream=stream)
    launch(stream, LaunchConfig(grid=1, block=SIZE), kernel, values)
    values.copy_to(result, stream=stream)
    stream.sync()
    return [sum(ctypes.string_at(int(result.handle), SIZE))]
