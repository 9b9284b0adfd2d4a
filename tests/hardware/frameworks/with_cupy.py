import cupy


def total_bytes():
    return cupy.cuda.runtime.memGetInfo()[1]


def allocate(size):
    cupy.empty(size, dtype=cupy.uint8)


def is_out_of_memory(error):
    return isinstance(error, cupy.cuda.memory.OutOfMemoryError)


def multiply():
    square = cupy.linspace(0, 1, 1 << 20).reshape(1024, 1024)
    return [(square @ square).mean().item()]
