#include "memory/footprint.h"

#include <stdlib.h>

#include "core/driver.h"
#include "core/slice.h"
#include "memory/kernels.h"
#include "sizes.h"

struct range {
    uint64_t first_block, end_block;
    CUdevice device;
};

struct ranges {
    struct range *items;
    size_t count, frees, nodes;
    uint32_t stack_bytes;
};

static bool add_range(struct ranges *ranges, CUgraphNode node) {
    CUallocationNode allocation;
    CUdevice device;
    if (CALL_CUDA(cuGraphMemAllocNodeGetParams, node, &allocation) != CUDA_SUCCESS ||
        !device_at(allocation.properties.head.location, &device))
        return true;
    struct range *items = realloc(ranges->items, (ranges->count + 1) * sizeof *items);
    if (!items)
        return false;
    uint64_t end = round_up(allocation.address + allocation.bytes, BLOCK_BYTES);
    items[ranges->count++] =
        (struct range){allocation.address / BLOCK_BYTES, end / BLOCK_BYTES, device};
    ranges->items = items;
    return true;
}

static bool add_kernel(struct ranges *ranges, CUgraphNode node) {
    CUkernelNode kernel = {0};
    uint32_t bytes = 0;
    if (CALL_CUDA(cuGraphKernelNodeGetParams_v2, node, &kernel) != CUDA_SUCCESS)
        CALL_CUDA(cuGraphKernelNodeGetParams, node, &kernel);
    bool is_loaded = load_kernel(kernel.function ?: kernel.kernel, &bytes) == CUDA_SUCCESS;
    ranges->stack_bytes = bytes > ranges->stack_bytes ? bytes : ranges->stack_bytes;
    return is_loaded;
}

/* False if the host has no memory, or the slice none for a kernel. */
static bool collect_ranges(CUgraph graph, struct ranges *ranges) {
    size_t count = 0;
    if (!graph || CALL_CUDA(cuGraphGetNodes, graph, NULL, &count) != CUDA_SUCCESS || !count)
        return true;
    CUgraphNode *nodes = calloc(count, sizeof *nodes);
    bool collected = nodes && CALL_CUDA(cuGraphGetNodes, graph, nodes, &count) == CUDA_SUCCESS;
    for (size_t i = 0; collected && i < count; i++) {
        int type = -1;
        CUgraph child;
        CALL_CUDA(cuGraphNodeGetType, nodes[i], &type);
        ranges->frees += type == CU_NODE_FREE;
        ranges->nodes++;
        if (type == CU_NODE_KERNEL)
            collected = add_kernel(ranges, nodes[i]);
        else if (type == CU_NODE_ALLOCATE)
            collected = add_range(ranges, nodes[i]);
        else if (type == CU_NODE_GRAPH &&
                 CALL_CUDA(cuGraphChildGraphNodeGetGraph, nodes[i], &child) == CUDA_SUCCESS)
            collected = collect_ranges(child, ranges);
    }
    free(nodes);
    return collected;
}

static int compare_starts(const void *left, const void *right) {
    const struct range *a = left, *b = right;
    return a->first_block < b->first_block ? -1 : a->first_block > b->first_block;
}

/* Nodes whose lives do not overlap are given the same addresses, so the union is what counts. */
CUresult measure_footprint(CUgraph graph, struct footprint *footprint) {
    struct ranges ranges = {0};
    CUresult result = collect_ranges(graph, &ranges) ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
    *footprint = (struct footprint){.allocates = ranges.count > 0,
                                    .leaves_allocations = ranges.count > ranges.frees,
                                    .nodes = ranges.nodes,
                                    .stack_bytes = ranges.stack_bytes};
    if (ranges.count)
        qsort(ranges.items, ranges.count, sizeof *ranges.items, compare_starts);
    uint64_t covered = 0;
    for (size_t i = 0; result == CUDA_SUCCESS && i < ranges.count; i++) {
        const struct range *range = &ranges.items[i];
        struct pool *pool;
        if ((result = pool_of_graphs(range->device, &pool)) != CUDA_SUCCESS)
            break;
        covered = covered > range->first_block ? covered : range->first_block;
        uint64_t blocks = left_of(range->end_block, covered);
        unsigned gpu = pool_gpu(pool);
        footprint->pools[gpu] = pool;
        footprint->mib[gpu] = clamp32(footprint->mib[gpu] + blocks * BLOCK_MIB);
        covered += blocks;
    }
    free(ranges.items);
    return result;
}
