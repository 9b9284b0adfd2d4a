/* Raising a context's stack, heap or printf buffer allocates. Their defaults are part of the
 * context's own cost. */
#include <stdlib.h>

#include "charges.h"
#include "contexts.h"
#include "driver.h"
#include "holdings.h"
#include "slice.h"
#include "unseen.h"

#define SIZED_LIMITS (CU_LIMIT_HEAP + 1)

struct limits {
    struct holding holding;
    size_t defaults[SIZED_LIMITS];
    uint32_t charged_mib[SIZED_LIMITS];
};

static void release_limits(struct holding *holding) {
    for (unsigned limit = 0; limit < SIZED_LIMITS; limit++)
        release(holding->gpu, TALLY_INEXACT, ((struct limits *)holding)->charged_mib[limit]);
}

/* With the lock held. It lives as long as its context. */
static struct limits *limits_of(CUcontext context, unsigned gpu) {
    struct limits *limits = (struct limits *)holding_find(CONTEXT_LIMITS, (uintptr_t)context);
    if (limits || !(limits = calloc(1, sizeof *limits)))
        return limits;
    limits->holding = (struct holding){.kind = CONTEXT_LIMITS,
                                       .key = (uintptr_t)context,
                                       .gpu = gpu,
                                       .context = context,
                                       .release = release_limits};
    for (int limit = 0; limit < SIZED_LIMITS; limit++)
        CALL_CUDA(cuCtxGetLimit, &limits->defaults[limit], limit);
    holding_link(&limits->holding);
    return limits;
}

/* Every thread that the device can hold at once has a stack. */
static uint64_t copies_of(int limit) {
    CUdevice device;
    int multiprocessors = 1, threads = 1;
    if (limit == CU_LIMIT_STACK && CALL_CUDA(cuCtxGetDevice, &device) == CUDA_SUCCESS) {
        CALL_CUDA(cuDeviceGetAttribute, &multiprocessors, CU_DEVICE_MULTIPROCESSORS, device);
        CALL_CUDA(cuDeviceGetAttribute, &threads, CU_DEVICE_THREADS_PER_MULTIPROCESSOR, device);
    }
    return times((uint64_t)multiprocessors, (uint64_t)threads);
}

static CUresult set_sized_limit(CUcontext context, unsigned gpu, int limit, size_t value) {
    holdings_lock();
    struct limits *limits = limits_of(context, gpu);
    uint32_t before = limits ? limits->charged_mib[limit] : 0;
    holdings_unlock();
    if (!limits)
        return CUDA_ERROR_OUT_OF_MEMORY;
    uint32_t after = blocks_mib(times(left_of(value, limits->defaults[limit]), copies_of(limit)));
    uint32_t more = (uint32_t)left_of(after, before);
    if (more && !reserve(gpu, more))
        return CUDA_ERROR_OUT_OF_MEMORY;

    CUresult result = CALL_CUDA(cuCtxSetLimit, limit, value);
    holdings_lock();
    before = limits->charged_mib[limit];
    after = limits->charged_mib[limit] = result == CUDA_SUCCESS ? after : before;
    settle(gpu, TALLY_INEXACT, more, (uint32_t)left_of(after, before));
    release(gpu, TALLY_INEXACT, (uint32_t)left_of(before, after));
    holdings_unlock();
    return result;
}

CUresult cuCtxSetLimit(int limit, size_t value) {
    CUcontext context;
    unsigned gpu;
    CUresult result = slice_enter_current(&context, &gpu);
    if (result != CUDA_SUCCESS)
        return result;
    result = limit >= 0 && limit < SIZED_LIMITS
                 ? set_sized_limit(owning_context(context), gpu, limit, value)
                 : CALL_CUDA(cuCtxSetLimit, limit, value);
    expect_unseen_memory();
    return result;
}
