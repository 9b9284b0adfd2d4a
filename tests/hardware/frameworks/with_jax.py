import jax


def total_bytes():
    return jax.devices("gpu")[0].memory_stats()["bytes_limit"]


def allocate(size):
    jax.numpy.zeros((size >> 20, 1 << 20), dtype="uint8").block_until_ready()


def is_out_of_memory(error):
    return "RESOURCE_EXHAUSTED" in str(error)


def multiply():
    square = jax.numpy.linspace(0, 1, 1 << 20).reshape(1024, 1024)
    return [(square @ square).mean().item()]
