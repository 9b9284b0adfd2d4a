/* Memory that the driver keeps for reuse: stream-ordered pools, and each device's store for graphs.
 * They are charged what the driver says they have reserved. */
#pragma once

#include <stdbool.h>

#include "cuda_api.h"

struct pool;

/* Stores NULL for a pool that is not on a device, or that belongs to another process. */
CUresult pool_by_handle(CUmemoryPool handle, struct pool **pool);
CUresult pool_of_graphs(CUdevice device, struct pool **pool);

unsigned pool_gpu(const struct pool *pool);
uint64_t pool_size_bytes(const struct pool *pool);
uint64_t pool_idle_bytes(const struct pool *pool);

/* Ends a reservation, and charges the pool's present size. Returns the MiB by which it grew. */
uint32_t pool_recount(struct pool *pool, uint32_t reserved_mib);
void pool_trim(struct pool *pool);

/* A destroyed pool keeps its memory until its last allocation is gone. */
void pool_gain_allocation(struct pool *pool);
void pool_lose_allocation(struct pool *pool, bool at_once);

void pools_recount_all(void);
void pools_trim(unsigned gpu);
void pools_forget(void);

/* Waits for a stream without disturbing a capture that another thread has open. */
void finish_stream(CUstream stream);
