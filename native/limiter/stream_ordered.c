/* Allocations from pools, and the calls at which pools give memory back. */
#include "charges.h"
#include "driver.h"
#include "pools.h"
#include "tracking.h"

struct call {
    enum entry_point entry;
    size_t bytes;
    CUmemoryPool pool;
    CUstream stream;      /* as it was given */
    CUstream true_stream; /* as the functions without `_ptsz` name it */
};

static bool names_pool(const struct call *call) {
    return call->entry == ENTRY_cuMemAllocFromPoolAsync ||
           call->entry == ENTRY_cuMemAllocFromPoolAsync_ptsz;
}

static CUresult driver_allocate(const struct call *call, CUdeviceptr *address) {
    if (names_pool(call))
        return CALL_VARIANT(cuMemAllocFromPoolAsync, call->entry, address, call->bytes, call->pool,
                            call->stream);
    return CALL_VARIANT(cuMemAllocAsync, call->entry, address, call->bytes, call->stream);
}

static CUresult current_pool_of(CUstream stream, CUmemoryPool *pool) {
    CUcontext context, current;
    CUdevice device;
    CUresult result = CALL_CUDA(cuStreamGetCtx, stream, &context);
    if (result != CUDA_SUCCESS)
        return result;
    bool elsewhere = CALL_CUDA(cuCtxGetCurrent, &current) != CUDA_SUCCESS || current != context;
    if (elsewhere && (result = CALL_CUDA(cuCtxPushCurrent_v2, context)) != CUDA_SUCCESS)
        return result;
    result = CALL_CUDA(cuCtxGetDevice, &device);
    if (elsewhere)
        CALL_CUDA(cuCtxPopCurrent_v2, &context);
    return result == CUDA_SUCCESS ? CALL_CUDA(cuDeviceGetMemPool, pool, device) : result;
}

static uint32_t least_growth_mib(const struct pool *pool, size_t bytes) {
    return blocks_mib(left_of(bytes, pool_idle_bytes(pool)));
}

/* Reserves for the worst case if that fits. Near the limit, counts on the pool's idle memory. */
static bool reserve_growth(struct pool *pool, size_t bytes, uint32_t *mib) {
    unsigned gpu = pool_gpu(pool);
    if (try_reserve(gpu, *mib = blocks_mib(bytes)))
        return true;
    if (!(*mib = least_growth_mib(pool, bytes)) || try_reserve(gpu, *mib))
        return true;
    pool_trim(pool);
    return reserve(gpu, *mib = least_growth_mib(pool, bytes));
}

/* A pool grows in steps of its own. What a step overshoots by may lie in the headroom. */
static CUresult allocate_from(struct pool *pool, const struct call *call, CUdeviceptr *address) {
    uint32_t reserved_mib;
    if (!reserve_growth(pool, call->bytes, &reserved_mib))
        return CUDA_ERROR_OUT_OF_MEMORY;
    struct allocation made = {
        .bytes = call->bytes, .owner = pool, .gpu = pool_gpu(pool), .kind = POOLED};
    CUresult result = driver_allocate(call, &made.address);
    bool as_reserved = pool_recount(pool, reserved_mib) <= reserved_mib;
    if (result != CUDA_SUCCESS)
        return result;
    if ((as_reserved || is_within_limit(made.gpu, HALF_OF_THE_HEADROOM)) &&
        tracking_record(&made)) {
        pool_gain_allocation(pool);
        *address = made.address;
        return CUDA_SUCCESS;
    }
    CALL_CUDA(cuMemFreeAsync, made.address, call->true_stream);
    finish_stream(call->true_stream);
    pool_trim(pool);
    return CUDA_ERROR_OUT_OF_MEMORY;
}

/* In a capture the call only adds a node to a graph, which is charged when it is launched. */
static CUresult allocate(struct call call, CUdeviceptr *address) {
    int capturing = 0;
    CALL_CUDA(cuStreamIsCapturing, call.true_stream, &capturing);
    if (capturing || !address || !call.bytes)
        return driver_allocate(&call, address);
    struct pool *pool;
    CUresult result =
        names_pool(&call) ? CUDA_SUCCESS : current_pool_of(call.true_stream, &call.pool);
    if (result == CUDA_SUCCESS)
        result = pool_by_handle(call.pool, &pool);
    if (result != CUDA_SUCCESS)
        return result;
    return pool ? allocate_from(pool, &call, address) : driver_allocate(&call, address);
}

CUresult cuMemAllocAsync(CUdeviceptr *address, size_t bytes, CUstream stream) {
    return allocate((struct call){ENTRY_cuMemAllocAsync, bytes, NULL, stream, stream}, address);
}

CUresult cuMemAllocAsync_ptsz(CUdeviceptr *address, size_t bytes, CUstream stream) {
    return allocate(
        (struct call){ENTRY_cuMemAllocAsync_ptsz, bytes, NULL, stream, per_thread(stream)},
        address);
}

CUresult cuMemAllocFromPoolAsync(CUdeviceptr *address, size_t bytes, CUmemoryPool pool,
                                 CUstream stream) {
    return allocate((struct call){ENTRY_cuMemAllocFromPoolAsync, bytes, pool, stream, stream},
                    address);
}

CUresult cuMemAllocFromPoolAsync_ptsz(CUdeviceptr *address, size_t bytes, CUmemoryPool pool,
                                      CUstream stream) {
    return allocate(
        (struct call){ENTRY_cuMemAllocFromPoolAsync_ptsz, bytes, pool, stream, per_thread(stream)},
        address);
}

#define RECOUNTING(name, parameters, ...)                                                          \
    CUresult name parameters {                                                                     \
        CUresult result = CALL_CUDA(name, __VA_ARGS__);                                            \
        pools_recount_all();                                                                       \
        return result;                                                                             \
    }

RECOUNTING(cuMemPoolTrimTo, (CUmemoryPool pool, size_t keep_bytes), pool, keep_bytes)
RECOUNTING(cuDeviceGraphMemTrim, (CUdevice device), device)
RECOUNTING(cuStreamSynchronize, (CUstream stream), stream)
RECOUNTING(cuStreamSynchronize_ptsz, (CUstream stream), stream)
RECOUNTING(cuEventSynchronize, (CUevent event), event)
RECOUNTING(cuCtxSynchronize_v2, (CUcontext context), context)
RECOUNTING(cuCtxSynchronize, (void), )
