/* Memory that the driver keeps for reuse: stream-ordered pools, and each device's store for graphs.
 * They are charged what the driver says they have reserved. */
#pragma once

#include <stdbool.h>

#include "cuda_api.h"

struct pool;

/* These call the driver. */
CUresult pool_create(CUmemoryPool *handle, const CUmemPoolProps *properties);
CUresult pool_destroy(CUmemoryPool handle);

/* Stores NULL for a pool that is not on a device, or that belongs to another process. */
CUresult pool_by_handle(CUmemoryPool handle, struct pool **pool);
CUresult pool_of_graphs(CUdevice device, struct pool **pool);

unsigned pool_gpu(const struct pool *pool);
uint64_t pool_size_bytes(const struct pool *pool);

/* Ends a reservation, and charges the pool's present size. Returns the MiB by which it grew. */
uint32_t pool_recount(struct pool *pool, uint32_t reserved_mib);
void pool_trim(struct pool *pool);

struct pool_request {
    uint64_t bytes;
    CUstream stream;
    CUresult (*allocate)(struct pool_request *request);
    uint32_t reserved_mib;
    CUresult result;
    bool grew_unreserved;
};

/* Reserves what the pool may grow by, calls the driver and charges the growth, all in one turn, so
 * that two threads never count on the same idle memory. If more must be reserved than can be had
 * at once, it calls nothing and returns how many MiB. */
uint32_t pool_try_allocate(struct pool *pool, struct pool_request *request);

/* Waits for the other streams that have freed into the pool, and trims it. */
void pool_gather_idle(struct pool *pool, CUstream stream);

/* A destroyed pool keeps its memory until its last allocation is freed and that has finished. */
void pool_expect_free(struct pool *pool, uint64_t bytes, CUstream stream);
void pool_lose_allocation(struct pool *pool);

/* NULL stands for every stream. */
void pools_after_finishing(const CUstream *stream);
void pools_recount_all(void);
void pools_trim(unsigned gpu);
void pools_forget(void);

/* Waits for a stream without disturbing a capture that another thread has open. */
void finish_stream(CUstream stream);
