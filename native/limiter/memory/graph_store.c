#include "memory/graph_store.h"

#include "memory/reserve.h"

/* The graph whose memory is in place on each GPU, and how large the store was then. */
static struct {
    _Atomic(CUgraphExec) exec;
    _Atomic uint64_t store_bytes;
    _Atomic uint64_t left_behind_mib; /* the most that all graphs so far can have left there */
} resident[MAX_GPUS];

/* Near the limit, a graph that ran last needs nothing new. Any other first has the store emptied:
 * what earlier graphs in its stream hold could be reused, but the driver does not promise it. */
static bool reserve_on(unsigned gpu, const struct footprint *footprint, CUgraphExec exec,
                       CUstream stream, uint32_t *reserved_mib) {
    uint32_t mib = footprint->mib[gpu];
    if (try_reserve(gpu, mib)) {
        *reserved_mib = mib;
        return true;
    }
    if (exec && resident[gpu].exec == exec &&
        pool_size_bytes(footprint->pools[gpu]) >= resident[gpu].store_bytes)
        return true;
    finish_stream(stream);
    pool_trim(footprint->pools[gpu]);
    /* What a trim leaves is allocated. What other graphs cannot have left is this one's own. */
    if (footprint->was_placed && footprint->leaves_allocations) {
        uint64_t others_mib = left_of(resident[gpu].left_behind_mib, mib);
        mib = (uint32_t)left_of(mib,
                                left_of(pool_size_bytes(footprint->pools[gpu]) / MIB, others_mib));
    }
    if (mib && !reserve(gpu, mib))
        return false;
    *reserved_mib = mib;
    return true;
}

CUresult reserve_footprint(const struct footprint *footprint, CUgraphExec exec, CUstream stream,
                           uint32_t reserved_mib[MAX_GPUS]) {
    for (unsigned gpu = 0; gpu < MAX_GPUS; gpu++)
        if (footprint->pools[gpu] && !reserve_on(gpu, footprint, exec, stream, &reserved_mib[gpu]))
            return CUDA_ERROR_OUT_OF_MEMORY;
    return CUDA_SUCCESS;
}

void settle_footprint(const struct footprint *footprint, CUgraphExec placed,
                      const uint32_t reserved_mib[MAX_GPUS]) {
    for (unsigned gpu = 0; gpu < MAX_GPUS; gpu++) {
        if (footprint->pools[gpu]) {
            pool_recount(footprint->pools[gpu], reserved_mib[gpu]);
            resident[gpu].store_bytes = pool_size_bytes(footprint->pools[gpu]);
            resident[gpu].exec = placed;
        }
    }
}

void mark_placed(struct footprint *footprint) {
    footprint->was_placed = true;
    for (unsigned gpu = 0; footprint->leaves_allocations && gpu < MAX_GPUS; gpu++)
        resident[gpu].left_behind_mib += footprint->mib[gpu];
}

void forget_placed(CUgraphExec exec) {
    for (unsigned gpu = 0; gpu < MAX_GPUS; gpu++)
        if (resident[gpu].exec == exec)
            resident[gpu].exec = NULL;
}
