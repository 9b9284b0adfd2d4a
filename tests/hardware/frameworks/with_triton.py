import torch
import triton
import triton.language as tl
from with_torch import allocate, is_out_of_memory, total_bytes

__all__ = ["add", "allocate", "is_out_of_memory", "total_bytes"]


@triton.jit
def _add_one(values, BLOCK: tl.constexpr):
    places = values + tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(places, tl.load(places) + 1)


def add():
    values = torch.arange(4096, dtype=torch.float32, device="cuda")
    _add_one[(4,)](values, BLOCK=1024)
    return [values.sum().item()]
