#pragma once

#include "memory/pools.h"
#include "usage_format.h"

/* The most that a graph's allocation nodes hold at once on each GPU, and the store it comes from.
 */
struct footprint {
    bool allocates, leaves_allocations;
    uint64_t nodes;
    uint32_t stack_bytes; /* the most that one of its kernels needs */
    bool was_placed;      /* by an upload or a launch */
    struct pool *pools[MAX_GPUS];
    uint32_t mib[MAX_GPUS];
};

CUresult measure_footprint(CUgraph graph, struct footprint *footprint);
