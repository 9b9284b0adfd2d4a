/* Allocations from pools, and the calls at which pools give memory back. */
#include "compute/pacing.h"
#include "core/contexts.h"
#include "core/driver.h"
#include "memory/pools.h"
#include "memory/reserve.h"
#include "memory/tracking.h"

#define MOST_ATTEMPTS 4

struct call {
    enum entry_point entry;
    size_t bytes;
    CUmemoryPool pool;
    CUstream stream;      /* as it was given */
    CUstream true_stream; /* as the functions without `_ptsz` name it */
};

struct attempt {
    struct pool_request request;
    const struct call *call;
    CUdeviceptr address;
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

CUresult cuMemPoolCreate(CUmemoryPool *handle, const CUmemPoolProps *properties) {
    return pool_create(handle, properties);
}

CUresult cuMemPoolDestroy(CUmemoryPool handle) {
    return pool_destroy(handle);
}

static CUresult current_pool_of(CUstream stream, CUmemoryPool *pool) {
    CUcontext context, current;
    CUdevice device;
    CUresult result = context_of_stream(stream, &context);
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

static CUresult make_attempt(struct pool_request *request) {
    struct attempt *attempt = (struct attempt *)request;
    return driver_allocate(attempt->call, &attempt->address);
}

static CUresult reserve_and_allocate(struct pool *pool, struct pool_request *request) {
    if (!pool_try_allocate(pool, request))
        return request->result;
    for (unsigned attempt = 0; attempt < MOST_ATTEMPTS; attempt++) {
        pool_gather_idle(pool, request->stream);
        uint32_t missing = pool_try_allocate(pool, request);
        if (missing && !reserve(pool_gpu(pool), missing))
            break;
        request->reserved_mib += missing;
        if (!missing || !pool_try_allocate(pool, request))
            return request->result;
    }
    settle(pool_gpu(pool), TALLY_EXACT, request->reserved_mib, 0);
    return CUDA_ERROR_OUT_OF_MEMORY;
}

/* A pool grows in steps of its own. What a step overshoots by may lie in the headroom. */
static CUresult allocate_from(struct pool *pool, const struct call *call, CUdeviceptr *address) {
    struct attempt attempt = {
        {.bytes = call->bytes, .stream = call->true_stream, .allocate = make_attempt}, call, 0};
    CUresult result = reserve_and_allocate(pool, &attempt.request);
    if (result != CUDA_SUCCESS)
        return result;
    struct allocation made = {.address = attempt.address,
                              .bytes = call->bytes,
                              .owner = pool,
                              .gpu = pool_gpu(pool),
                              .kind = POOLED};
    bool fits = !attempt.request.grew_unreserved || is_within_limit(made.gpu, HALF_OF_THE_HEADROOM);
    if (fits && tracking_record(&made)) {
        *address = made.address;
        return CUDA_SUCCESS;
    }
    CALL_CUDA(cuMemFreeAsync, made.address, call->true_stream);
    finish_stream(call->true_stream);
    pool_trim(pool);
    pool_lose_allocation(pool);
    count_refusal(made.gpu, blocks_mib(made.bytes));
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

#define THEN(afterwards, name, parameters, ...)                                                    \
    CUresult name parameters {                                                                     \
        int64_t began = times_work ? pacing_pause() : 0;                                           \
        CUresult result = CALL_CUDA(name, __VA_ARGS__);                                            \
        if (began && (result == CUDA_SUCCESS || result == CUDA_ERROR_NOT_READY))                   \
            pacing_settle(began, result ? NOT_READY : FINISHED);                                   \
        if (result == CUDA_SUCCESS)                                                                \
            afterwards;                                                                            \
        return result;                                                                             \
    }
#define AFTER_STREAM(stream) pools_after_finishing(&(CUstream){stream})

THEN(pools_recount_all(), cuMemPoolTrimTo, (CUmemoryPool pool, size_t keep), pool, keep)
THEN(pools_recount_all(), cuDeviceGraphMemTrim, (CUdevice device), device)
THEN(pools_recount_all(), cuEventSynchronize, (CUevent event), event)
THEN((void)0, cuEventQuery, (CUevent event), event)
THEN((void)0, cuStreamQuery, (CUstream stream), stream)
THEN((void)0, cuStreamQuery_ptsz, (CUstream stream), stream)
THEN(AFTER_STREAM(stream), cuStreamSynchronize, (CUstream stream), stream)
THEN(AFTER_STREAM(per_thread(stream)), cuStreamSynchronize_ptsz, (CUstream stream), stream)
THEN(AFTER_STREAM(stream), cuStreamDestroy, (CUstream stream), stream)
THEN(AFTER_STREAM(stream), cuStreamDestroy_v2, (CUstream stream), stream)
THEN(pools_after_finishing(NULL), cuCtxSynchronize_v2, (CUcontext context), context)
THEN(pools_after_finishing(NULL), cuCtxSynchronize, (void), )
