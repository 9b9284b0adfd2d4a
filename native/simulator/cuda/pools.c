/* A pool grows in steps, and keeps what is freed until a synchronisation finds it over its release
 * threshold. A stream can at once reuse what it has freed; other streams must wait for that. */
#include "pools.h"

#include <stdlib.h>

#include "api.h"
#include "graphs.h"
#include "heap.h"

#define STEP_BYTES (32 * MIB)

struct freed {
    struct freed *next;
    CUstream stream;
    uint64_t bytes;
    struct backing *last; /* comes back with its contents */
};

struct cuda_pool {
    struct cuda_pool *next;
    CUdevice device;
    enum account account;
    bool is_default, destroyed, growing;
    uint64_t reserved, used, in_flight, threshold, most;
    struct freed *frees; /* `in_flight`, by stream */
};

static CUmemoryPool pools, current[MAX_GPUS], defaults[MAX_GPUS][2];

static CUresult create(CUmemoryPool *pool, CUdevice device, int type, uint64_t most) {
    REQUIRE(type == CU_ALLOCATION_PINNED || type == CU_ALLOCATION_MANAGED);
    if (!(*pool = malloc(sizeof **pool)))
        return CUDA_ERROR_OUT_OF_MEMORY;
    enum account account = device == ON_HOST               ? NO_ACCOUNT
                           : type == CU_ALLOCATION_MANAGED ? UNATTRIBUTED
                                                           : OWN_ACCOUNT;
    **pool = (struct cuda_pool){
        .next = pools, .device = device, .account = account, .most = most ?: UINT64_MAX};
    pools = *pool;
    return CUDA_SUCCESS;
}

static CUresult check_pool(CUmemoryPool pool) {
    CUmemoryPool known = pools;
    while (known && known != pool)
        known = known->next;
    REQUIRE(known && !known->destroyed);
    return CUDA_SUCCESS;
}

static CUresult default_pool(CUmemoryPool *pool, CUdevice device, int type) {
    TRY(check_device(device));
    REQUIRE(pool);
    CUmemoryPool *kept = &defaults[device][type == CU_ALLOCATION_MANAGED];
    if (!*kept)
        TRY(create(kept, device, type, 0));
    (*kept)->is_default = true;
    *pool = *kept;
    return CUDA_SUCCESS;
}

static CUresult current_pool(CUmemoryPool *pool, CUdevice device) {
    TRY(default_pool(pool, device, CU_ALLOCATION_PINNED));
    *pool = current[device] && !current[device]->destroyed ? current[device] : *pool;
    return CUDA_SUCCESS;
}

static bool shrink(CUmemoryPool pool, uint64_t keep_bytes) {
    uint64_t needed = pool->used + pool->in_flight;
    uint64_t kept =
        smaller(pool->reserved, round_up(needed > keep_bytes ? needed : keep_bytes, STEP_BYTES));
    uint64_t released = pool->reserved - kept;
    if (pool->account != NO_ACCOUNT)
        give_back_memory(pool->account, pool->device, blocks_mib(released));
    pool->reserved = kept;
    return released > 0;
}

static bool grow_by(CUmemoryPool pool, uint64_t bytes) {
    pool->growing = true;
    bool grown = bytes <= pool->most - pool->reserved &&
                 (pool->account == NO_ACCOUNT ||
                  take_memory(pool->account, pool->device, blocks_mib(bytes)));
    pool->growing = false;
    pool->reserved += grown ? bytes : 0;
    return grown;
}

static struct freed *freed_in(CUmemoryPool pool, CUstream stream) {
    struct freed *freed = pool->frees;
    while (freed && freed->stream != stream)
        freed = freed->next;
    return freed;
}

static void keep_last(struct freed *freed, struct backing *backing) {
    if (backing)
        backing->references++;
    if (freed->last)
        backing_drop(freed->last);
    freed->last = backing;
}

static struct backing *recycle(struct freed *freed, uint64_t bytes) {
    struct backing *last = freed ? freed->last : NULL;
    if (!last || last->bytes != round_up(bytes, BLOCK_BYTES) ||
        machine_open()->state->faults & NO_RECYCLING)
        return NULL;
    freed->last = NULL;
    return last;
}

static CUresult allocate(CUdeviceptr *address, uint64_t bytes, CUmemoryPool pool, CUstream stream) {
    TRY(check_pool(pool));
    REQUIRE(address);
    if (stream->capture)
        return graph_add_allocation(stream->capture, pool->device, bytes, address, NULL);
    *address = 0;
    if (!bytes)
        return CUDA_SUCCESS;
    uint64_t size = round_up(bytes, PITCH_ALIGNMENT);
    struct freed *own = freed_in(pool, stream);
    uint64_t reused = own ? smaller(own->bytes, size) : 0;
    uint64_t missing = left_of(size - reused, pool->reserved - pool->used - pool->in_flight);
    if (missing && !grow_by(pool, round_up(missing, STEP_BYTES)) &&
        !grow_by(pool, round_up(missing, BLOCK_BYTES)))
        return CUDA_ERROR_OUT_OF_MEMORY;
    struct backing *backing =
        recycle(own, bytes) ?: backing_create(pool->device, bytes, NO_ACCOUNT);
    if (!backing)
        return CUDA_ERROR_OUT_OF_MEMORY;
    TRY(heap_lodge((struct lodger){backing, NULL, POOLED, pool}, bytes, address));
    if (own)
        own->bytes -= reused;
    pool->in_flight -= reused;
    pool->used += size;
    return CUDA_SUCCESS;
}

void pool_take_back(CUmemoryPool pool, struct backing *backing, uint64_t bytes, CUstream stream) {
    uint64_t size = round_up(bytes, PITCH_ALIGNMENT);
    pool->used -= size;
    struct freed *own = stream ? freed_in(pool, stream) : NULL;
    if (stream && !own && (own = malloc(sizeof *own))) {
        *own = (struct freed){pool->frees, stream, 0, NULL};
        pool->frees = own;
    }
    if (own) {
        keep_last(own, backing);
        own->bytes += size;
        pool->in_flight += size;
    } else if (pool->destroyed && !pool->used) {
        shrink(pool, 0);
    }
}

void pools_synchronise(CUstream stream) {
    for (CUmemoryPool pool = pools; pool; pool = pool->next) {
        for (struct freed *freed = pool->frees; freed; freed = freed->next) {
            if (!stream || freed->stream == stream) {
                pool->in_flight -= freed->bytes;
                freed->bytes = 0;
                keep_last(freed, NULL);
            }
        }
        if (!pool->destroyed || !pool->used)
            shrink(pool, pool->destroyed ? 0 : pool->threshold);
    }
}

bool pools_give_back_idle(CUdevice device) {
    bool any = false;
    for (CUmemoryPool pool = pools; pool; pool = pool->next)
        if (pool->device == device && !pool->growing && !pool->destroyed)
            any |= shrink(pool, 0);
    return any;
}

CUresult cuMemAllocFromPoolAsync(CUdeviceptr *address, size_t bytes, CUmemoryPool pool,
                                 CUstream stream) {
    TRY(resolve_stream(&stream));
    return LOCKED(allocate(address, bytes, pool, stream));
}

CUresult cuMemAllocAsync(CUdeviceptr *address, size_t bytes, CUstream stream) {
    CUcontext context;
    CUmemoryPool pool;
    TRY(cuStreamGetCtx_v2(stream, &context, NULL));
    TRY(cuDeviceGetMemPool(&pool, context->device));
    return cuMemAllocFromPoolAsync(address, bytes, pool, stream);
}

CUresult cuMemAllocFromPoolAsync_ptsz(CUdeviceptr *address, size_t bytes, CUmemoryPool pool,
                                      CUstream stream) {
    return cuMemAllocFromPoolAsync(address, bytes, pool, per_thread(stream));
}

CUresult cuMemAllocAsync_ptsz(CUdeviceptr *address, size_t bytes, CUstream stream) {
    return cuMemAllocAsync(address, bytes, per_thread(stream));
}

CUresult cuMemPoolCreate(CUmemoryPool *pool, const CUmemPoolProps *properties) {
    CUdevice device;
    REQUIRE(pool && properties);
    TRY(check_location(properties->head.location, &device));
    return LOCKED(create(pool, device, properties->head.type, properties->max_bytes));
}

static CUresult destroy(CUmemoryPool pool) {
    TRY(check_pool(pool));
    REQUIRE(!pool->is_default);
    pool->destroyed = true;
    if (!pool->used)
        shrink(pool, 0);
    return CUDA_SUCCESS;
}

CUresult cuMemPoolDestroy(CUmemoryPool pool) {
    return LOCKED(destroy(pool));
}

static CUresult trim(CUmemoryPool pool, uint64_t keep_bytes) {
    TRY(check_pool(pool));
    shrink(pool, keep_bytes);
    return CUDA_SUCCESS;
}

CUresult cuMemPoolTrimTo(CUmemoryPool pool, size_t keep_bytes) {
    return LOCKED(trim(pool, keep_bytes));
}

static CUresult get_attribute(CUmemoryPool pool, int attribute, uint64_t *value) {
    TRY(check_pool(pool));
    REQUIRE(value && (attribute == CU_POOL_RESERVED || attribute == CU_POOL_USED ||
                      attribute == CU_POOL_RELEASE_THRESHOLD));
    *value = attribute == CU_POOL_RESERVED ? pool->reserved
             : attribute == CU_POOL_USED   ? pool->used
                                           : pool->threshold;
    return CUDA_SUCCESS;
}

CUresult cuMemPoolGetAttribute(CUmemoryPool pool, int attribute, void *value) {
    return LOCKED(get_attribute(pool, attribute, value));
}

CUresult cuMemPoolSetAttribute(CUmemoryPool pool, int attribute, void *value) {
    TRY(LOCKED(check_pool(pool)));
    REQUIRE(value && attribute == CU_POOL_RELEASE_THRESHOLD);
    pool->threshold = *(uint64_t *)value;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetDefaultMemPool(CUmemoryPool *pool, CUdevice device) {
    return LOCKED(default_pool(pool, device, CU_ALLOCATION_PINNED));
}

CUresult cuMemGetDefaultMemPool(CUmemoryPool *pool, CUmemLocation *location, int type) {
    REQUIRE(location && location->type == CU_LOCATION_DEVICE);
    return LOCKED(default_pool(pool, location->id, type));
}

CUresult cuDeviceGetMemPool(CUmemoryPool *pool, CUdevice device) {
    return LOCKED(current_pool(pool, device));
}

CUresult cuDeviceSetMemPool(CUdevice device, CUmemoryPool pool) {
    TRY(check_device(device));
    TRY(LOCKED(check_pool(pool)));
    REQUIRE(pool->device == device);
    current[device] = pool;
    return CUDA_SUCCESS;
}
