"""PyTorch programs that take all they are given. They may be refused, and must not be ended."""

import multiprocessing

import torch
from with_torch import DEVICE, allocate, is_out_of_memory, model_and_batch, stepper, total_bytes

__all__ = ["allocate", "is_out_of_memory", "new_kernels", "six_workers", "total_bytes"]

WORKERS = 6


def _unless_refused(action):
    try:
        action()
        torch.cuda.synchronize()
    except RuntimeError as error:
        # cuBLAS, cuDNN and cuFFT each have their own words for it.
        words = ("out of memory", "cublas_status", "cudnn", "cufft", "cusolver", "an engine")
        if not any(word in str(error).lower() for word in words):
            raise
        return 0
    return 1


def _fill():
    held, mib = [], 1024
    while mib >= 2:
        try:
            held.append(torch.empty(mib << 20, dtype=torch.uint8, device=DEVICE))
        except torch.cuda.OutOfMemoryError:
            mib //= 2
    return held


def _work(together, outcomes):
    together.wait()
    outcomes.put(_unless_refused(lambda: torch.ones(1 << 20, device=DEVICE).sum()))
    together.wait()


def six_workers():
    """A trainer's workers each make a context, at one moment. Gives how many got one."""
    spawn = multiprocessing.get_context("spawn")
    together, outcomes = spawn.Barrier(WORKERS + 1, timeout=90), spawn.Queue()
    workers = [spawn.Process(target=_work, args=(together, outcomes)) for _ in range(WORKERS)]
    for worker in workers:
        worker.start()
    model, batch = model_and_batch()
    step, ballast = stepper(model), torch.empty(600 << 20, dtype=torch.uint8, device=DEVICE)
    step(batch)
    together.wait()
    served = sum(outcomes.get(timeout=60) for _ in workers)
    for _ in range(200):
        step(batch)
    ballast = _fill()
    together.wait(), ballast.clear()
    for worker in workers:
        worker.join()
    assert [worker.exitcode for worker in workers] == [0] * WORKERS
    return [served]


def new_kernels():
    """Uses libraries for the first time in a full slice, and again with room. Gives both counts."""
    square, images = torch.rand(64, 64, device=DEVICE), torch.rand(2, 3, 32, 32, device=DEVICE)
    spare = torch.empty(256 << 20, dtype=torch.uint8, device=DEVICE)
    uses = [
        lambda: square @ square,
        lambda: torch.nn.functional.conv2d(images, images[:, :, :3, :3].contiguous()),
        lambda: torch.fft.fft2(square),
        lambda: torch.linalg.svd(square),
        lambda: square.half().softmax(0).sort(),
        lambda: square.double().cumsum(0).erfinv().topk(3),
    ]
    held = _fill()
    del spare  # PyTorch has room for tensors, and the driver none for code
    when_full = sum(map(_unless_refused, uses))
    held.clear()
    torch.cuda.empty_cache()
    with_room = sum(map(_unless_refused, uses))
    assert with_room == len(uses), f"only {with_room} ran with room"
    return [when_full, with_room]
