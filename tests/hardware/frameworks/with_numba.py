import numpy
from numba import cuda
from numba.cuda.cudadrv.driver import CudaAPIError


def total_bytes():
    return cuda.current_context().get_memory_info().total


def allocate(size):
    cuda.device_array(size, numpy.uint8)


def is_out_of_memory(error):
    return isinstance(error, CudaAPIError) and "OUT_OF_MEMORY" in str(error)


@cuda.jit
def _add_one(values):
    values[cuda.grid(1)] += 1


def add():
    stream = cuda.stream()
    values = cuda.to_device(numpy.arange(4096, dtype=numpy.float32), stream)
    _add_one[16, 256, stream](values)
    copy = cuda.device_array_like(values)
    copy.copy_to_device(values, stream)
    stream.synchronize()
    return [copy.copy_to_host().sum()]
