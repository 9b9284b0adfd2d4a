#include "memory/pools.h"

#include <pthread.h>
#include <stdlib.h>

#include "core/capture.h"
#include "core/driver.h"
#include "core/slice.h"
#include "memory/charges.h"
#include "memory/in_flight.h"

struct pool {
    struct pool *next;
    CUmemoryPool handle; /* NULL for the graphs' store */
    CUdevice device;
    unsigned gpu;
    bool on_device, managed, destroyed, closing;
    uint32_t charged_mib;
    unsigned allocations;
    struct in_flight frees;
};

/* Held across the driver's queries, which do not wait, so that an older answer never wins. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct pool *pools;
static atomic_uint charged_pools;

void pools_forget(void) {
    pthread_mutex_init(&lock, NULL);
    pools = NULL;
    charged_pools = 0;
}

static struct pool *find(CUmemoryPool handle, CUdevice device) {
    struct pool *pool = pools;
    while (pool && (pool->destroyed || pool->closing || pool->handle != handle ||
                    (!handle && pool->device != device)))
        pool = pool->next;
    return pool;
}

static struct pool *add(struct pool description) {
    struct pool *pool = malloc(sizeof *pool);
    if (pool) {
        *pool = description;
        pool->next = pools;
        pools = pool;
    }
    return pool;
}

/* A pool that we did not see being created is a device's default one, or not ours to charge. */
static struct pool describe_default(CUmemoryPool handle) {
    int count = 0;
    CALL_CUDA(cuDeviceGetCount, &count);
    for (CUdevice device = 0; device < count; device++) {
        CUmemoryPool pinned = NULL, managed = NULL;
        CUmemLocation location = {CU_LOCATION_DEVICE, device};
        CALL_CUDA(cuDeviceGetDefaultMemPool, &pinned, device);
        if (pinned != handle)
            CALL_CUDA(cuMemGetDefaultMemPool, &managed, &location, CU_ALLOCATION_MANAGED);
        if (pinned == handle || managed == handle)
            return (struct pool){.handle = handle,
                                 .device = device,
                                 .on_device = true,
                                 .managed = managed == handle};
    }
    return (struct pool){.handle = handle};
}

static CUresult enter(CUmemoryPool handle, CUdevice device, struct pool **found) {
    pthread_mutex_lock(&lock);
    struct pool *pool = find(handle, device);
    if (!pool)
        pool = add(handle ? describe_default(handle)
                          : (struct pool){.device = device, .on_device = true});
    CUresult result = pool ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
    *found = pool && pool->on_device ? pool : NULL;
    unsigned gpu;
    if (*found && (result = slice_enter(pool->device, &gpu)) == CUDA_SUCCESS && pool->gpu != gpu)
        pool->gpu = gpu;
    pthread_mutex_unlock(&lock);
    return result;
}

CUresult pool_by_handle(CUmemoryPool handle, struct pool **pool) {
    *pool = NULL;
    return handle ? enter(handle, 0, pool) : CUDA_SUCCESS;
}

CUresult pool_of_graphs(CUdevice device, struct pool **pool) {
    return enter(NULL, device, pool);
}

unsigned pool_gpu(const struct pool *pool) {
    return pool->gpu;
}

static CUresult ask_reserved(const struct pool *pool, uint64_t *bytes) {
    return pool->handle ? CALL_CUDA(cuMemPoolGetAttribute, pool->handle, CU_POOL_RESERVED, bytes)
                        : CALL_CUDA(cuDeviceGetGraphMemAttribute, pool->device,
                                    CU_GRAPH_MEMORY_RESERVED, bytes);
}

uint64_t pool_size_bytes(const struct pool *pool) {
    uint64_t reserved = 0;
    ask_reserved(pool, &reserved);
    return reserved;
}

static bool is_still_in_use(const struct pool *pool) {
    return pool->allocations || in_flight_any(&pool->frees);
}

/* With the lock held. If the driver does not answer, the reservation stands as the growth. */
static uint32_t recount(struct pool *pool, uint32_t reserved_mib) {
    uint32_t before = pool->charged_mib, after = before + reserved_mib;
    uint64_t bytes;
    if (pool->destroyed)
        after = is_still_in_use(pool) ? after : 0;
    else if (!pool->closing && ask_reserved(pool, &bytes) == CUDA_SUCCESS)
        after = blocks_mib(bytes);
    enum tally tally = pool->managed ? TALLY_UNATTRIBUTED : TALLY_INEXACT;
    uint32_t growth = (uint32_t)left_of(after, before);
    if (reserved_mib || growth)
        settle(pool->gpu, tally, reserved_mib, growth);
    release(pool->gpu, tally, (uint32_t)left_of(before, after));
    pool->charged_mib = after;
    charged_pools += (unsigned)(after > 0) - (unsigned)(before > 0);
    return growth;
}

uint32_t pool_recount(struct pool *pool, uint32_t reserved_mib) {
    pthread_mutex_lock(&lock);
    uint32_t growth = recount(pool, reserved_mib);
    pthread_mutex_unlock(&lock);
    return growth;
}

static void recount_all(void) {
    for (struct pool **link = &pools, *pool; (pool = *link);) {
        if (pool->charged_mib)
            recount(pool, 0);
        if (pool->destroyed && !pool->charged_mib && !is_still_in_use(pool)) {
            *link = pool->next;
            free(pool);
        } else {
            link = &pool->next;
        }
    }
}

void pools_recount_all(void) {
    if (!atomic_load_explicit(&charged_pools, memory_order_relaxed))
        return;
    pthread_mutex_lock(&lock);
    recount_all();
    pthread_mutex_unlock(&lock);
}

void finish_stream(CUstream stream) {
    int mode = exchange_capture_mode(CU_CAPTURE_RELAXED);
    int capturing = 0;
    if (CALL_CUDA(cuStreamIsCapturing, stream, &capturing) == CUDA_SUCCESS && !capturing)
        cuStreamSynchronize(stream);
    exchange_capture_mode(mode);
}

static void trim(struct pool *pool) {
    int mode = exchange_capture_mode(CU_CAPTURE_RELAXED);
    if (!pool->handle)
        CALL_CUDA(cuDeviceGraphMemTrim, pool->device);
    else if (!pool->destroyed && !pool->closing)
        CALL_CUDA(cuMemPoolTrimTo, pool->handle, 0);
    exchange_capture_mode(mode);
    recount(pool, 0);
}

void pool_trim(struct pool *pool) {
    pthread_mutex_lock(&lock);
    trim(pool);
    pthread_mutex_unlock(&lock);
}

void pools_trim(unsigned gpu) {
    pthread_mutex_lock(&lock);
    for (struct pool *pool = pools; pool; pool = pool->next)
        if (pool->charged_mib && pool->gpu == gpu)
            trim(pool);
    pthread_mutex_unlock(&lock);
}

static uint32_t least_growth_mib(struct pool *pool, const struct pool_request *request) {
    uint64_t used = UINT64_MAX;
    recount(pool, 0);
    CALL_CUDA(cuMemPoolGetAttribute, pool->handle, CU_POOL_USED, &used);
    uint64_t idle = left_of(pool->charged_mib * MIB, used);
    return blocks_mib(
        left_of(request->bytes, left_of(idle, in_flight_elsewhere(&pool->frees, request->stream))));
}

static uint32_t reserve_up_to(unsigned gpu, struct pool_request *request, uint32_t mib) {
    uint32_t missing = (uint32_t)left_of(mib, request->reserved_mib);
    if (missing && !try_reserve(gpu, missing))
        return missing;
    request->reserved_mib += missing;
    return 0;
}

/* Reserves for the worst case if that fits. Near the limit, counts on the pool's idle memory. */
uint32_t pool_try_allocate(struct pool *pool, struct pool_request *request) {
    pthread_mutex_lock(&lock);
    uint32_t missing = reserve_up_to(pool->gpu, request, blocks_mib(request->bytes));
    if (missing)
        missing = reserve_up_to(pool->gpu, request, least_growth_mib(pool, request));
    if (!missing) {
        request->result = request->allocate(request);
        request->grew_unreserved = recount(pool, request->reserved_mib) > request->reserved_mib;
        if (request->result == CUDA_SUCCESS) {
            pool->allocations++;
            in_flight_reuse(&pool->frees, request->stream, request->bytes);
        }
    }
    pthread_mutex_unlock(&lock);
    return missing;
}

void pool_gather_idle(struct pool *pool, CUstream stream) {
    CUstream others[TRACKED_STREAMS];
    pthread_mutex_lock(&lock);
    unsigned count = in_flight_others(&pool->frees, stream, others);
    pthread_mutex_unlock(&lock);
    for (unsigned i = 0; i < count; i++)
        finish_stream(others[i]);
    pool_trim(pool);
}

void pool_expect_free(struct pool *pool, uint64_t bytes, CUstream stream) {
    pthread_mutex_lock(&lock);
    in_flight_add(&pool->frees, stream, bytes);
    pthread_mutex_unlock(&lock);
}

void pool_lose_allocation(struct pool *pool) {
    pthread_mutex_lock(&lock);
    pool->allocations--;
    if (pool->destroyed)
        recount_all();
    pthread_mutex_unlock(&lock);
}

void pools_after_finishing(const CUstream *stream) {
    if (!atomic_load_explicit(&charged_pools, memory_order_relaxed))
        return;
    pthread_mutex_lock(&lock);
    for (struct pool *pool = pools; pool; pool = pool->next) {
        if (stream)
            in_flight_reuse(&pool->frees, *stream, UINT64_MAX);
        else
            pool->frees = (struct in_flight){0};
    }
    recount_all();
    pthread_mutex_unlock(&lock);
}

CUresult pool_create(CUmemoryPool *handle, const CUmemPoolProps *properties) {
    CUresult result = CALL_CUDA(cuMemPoolCreate, handle, properties);
    if (result != CUDA_SUCCESS)
        return result;
    struct pool pool = {.handle = *handle,
                        .managed = properties->head.type == CU_ALLOCATION_MANAGED};
    pool.on_device = device_at(properties->head.location, &pool.device);
    pthread_mutex_lock(&lock);
    bool added = add(pool) != NULL;
    pthread_mutex_unlock(&lock);
    if (!added)
        CALL_CUDA(cuMemPoolDestroy, *handle);
    return added ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
}

/* Its handle cannot be asked about afterwards, so it is counted one last time before. */
CUresult pool_destroy(CUmemoryPool handle) {
    pthread_mutex_lock(&lock);
    struct pool *pool = handle ? find(handle, 0) : NULL;
    if (pool && pool->charged_mib)
        recount(pool, 0);
    if (pool)
        pool->closing = true;
    pthread_mutex_unlock(&lock);

    CUresult result = CALL_CUDA(cuMemPoolDestroy, handle);
    if (pool) {
        pthread_mutex_lock(&lock);
        pool->closing = false;
        pool->destroyed = result == CUDA_SUCCESS;
        recount_all();
        pthread_mutex_unlock(&lock);
    }
    return result;
}
