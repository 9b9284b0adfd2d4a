/* An allocation node gets its address at once, and memory when its graph is uploaded or launched.
 * That comes from a store on each device, which all graphs share and only a trim shrinks.
 * Nodes run in the order in which they were added. */
#include "graphs.h"

#include <stdlib.h>

#include "api.h"
#include "heap.h"
#include "modules.h"

/* An executable takes this from a store of its context's, which never shrinks. */
#define GRAPH_BYTES BLOCK_BYTES
#define NODE_BYTES 4096

/* Addresses that later nodes of the same graph may use again. */
struct range {
    struct range *next;
    CUgraph graph;
    CUdevice device;
    CUdeviceptr address;
    uint64_t bytes;
    bool left_behind; /* when the graph ends */
    bool outstanding; /* now */
};

struct cuda_node {
    struct cuda_node *next;
    int type;
    struct range *range;
    uint64_t bytes;
    CUfunction function;
};

/* An executable is its graph, with one more reference. */
struct cuda_graph {
    unsigned references;
    bool instantiated, frees_on_launch;
    struct cuda_node *first, **end;
    struct range *ranges;
    int64_t ns; /* of all its kernels */
    uint32_t stack_bytes;
    uint64_t nodes, own_bytes, serial;
    CUcontext context; /* in which it was instantiated */
};

static struct {
    uint64_t reserved, outstanding, in_flight;
} stores[MAX_GPUS];

CUresult cuGraphCreate(CUgraph *graph, unsigned flags) {
    TRY(check_initialised());
    REQUIRE(graph && !flags);
    if (!(*graph = calloc(1, sizeof **graph)))
        return CUDA_ERROR_OUT_OF_MEMORY;
    (*graph)->references = 1;
    (*graph)->end = &(*graph)->first;
    return CUDA_SUCCESS;
}

static CUresult drop(CUgraph graph) {
    REQUIRE(graph);
    if (--graph->references)
        return CUDA_SUCCESS;
    for (struct cuda_node *node; (node = graph->first); free(node))
        graph->first = node->next;
    for (struct range *range; (range = graph->ranges);) {
        graph->ranges = range->next;
        range->graph = NULL;
        if (!range->outstanding) {
            heap_free(range->address);
            free(range);
        }
    }
    free(graph);
    return CUDA_SUCCESS;
}

CUresult cuGraphDestroy(CUgraph graph) {
    return LOCKED(drop(graph));
}

static CUresult destroy_executable(CUgraphExec exec) {
    REQUIRE(exec && exec->instantiated);
    exec->instantiated = false;
    if (exec->context->serial == exec->serial)
        exec->context->graph_bytes -= exec->own_bytes;
    return drop(exec);
}

CUresult cuGraphExecDestroy(CUgraphExec exec) {
    return LOCKED(destroy_executable(exec));
}

static CUresult append(CUgraph graph, struct cuda_node shape, CUgraphNode *added) {
    struct cuda_node *node = malloc(sizeof *node);
    if (!node)
        return CUDA_ERROR_OUT_OF_MEMORY;
    *node = shape;
    graph->nodes++;
    *graph->end = node;
    graph->end = &node->next;
    if (added)
        *added = node;
    return CUDA_SUCCESS;
}

static CUresult new_range(CUgraph graph, CUdevice device, uint64_t bytes, struct range **made) {
    struct range *range = malloc(sizeof *range);
    struct backing *backing = range ? backing_create(device, bytes, NO_ACCOUNT) : NULL;
    CUdeviceptr address;
    if (!backing ||
        heap_lodge((struct lodger){backing, NULL, OF_A_GRAPH, range}, bytes, &address)) {
        free(range);
        return CUDA_ERROR_OUT_OF_MEMORY;
    }
    *range = (struct range){graph->ranges, graph, device, address, bytes, false, false};
    *made = graph->ranges = range;
    return CUDA_SUCCESS;
}

CUresult graph_add_allocation(CUgraph graph, CUdevice device, uint64_t bytes, CUdeviceptr *address,
                              CUgraphNode *node) {
    REQUIRE(graph && bytes && device != ON_HOST);
    if (bytes > usable_mib(card_of(device)) * MIB)
        return CUDA_ERROR_OUT_OF_MEMORY;
    uint64_t span = round_up(bytes, BLOCK_BYTES);
    struct range *range = graph->ranges;
    while (range && (range->left_behind || range->device != device || range->bytes < span))
        range = range->next;
    if (!range)
        TRY(new_range(graph, device, span, &range));
    range->left_behind = true;
    *address = range->address;
    return append(graph, (struct cuda_node){NULL, CU_NODE_ALLOCATE, range, bytes, NULL}, node);
}

CUresult graph_add_free(CUgraph graph, CUdeviceptr address, CUgraphNode *node) {
    REQUIRE(graph);
    struct range *range = graph->ranges;
    while (range && range->address != address)
        range = range->next;
    if (!range)
        return CUDA_ERROR_NOT_SUPPORTED; /* a real graph may also free another's allocation */
    REQUIRE(range->left_behind);
    range->left_behind = false;
    return append(graph, (struct cuda_node){NULL, CU_NODE_FREE, range, 0, NULL}, node);
}

CUresult graph_add_kernel(CUgraph graph, CUfunction function, int64_t ns, CUgraphNode *node) {
    graph->ns += ns;
    if (function->stack_bytes > graph->stack_bytes)
        graph->stack_bytes = function->stack_bytes;
    return append(graph, (struct cuda_node){NULL, CU_NODE_KERNEL, NULL, 0, function}, node);
}

/* Only the function is kept. */
CUresult cuGraphKernelNodeGetParams(CUgraphNode node, CUkernelNode *parameters) {
    REQUIRE(node && parameters && node->type == CU_NODE_KERNEL);
    parameters->function = node->function;
    return CUDA_SUCCESS;
}
SAME_AS(cuGraphKernelNodeGetParams_v2, cuGraphKernelNodeGetParams);

CUresult cuGraphAddMemAllocNode(CUgraphNode *node, CUgraph graph, const CUgraphNode *after,
                                size_t after_count, CUallocationNode *parameters) {
    CUdevice device;
    REQUIRE(node && parameters && (after || !after_count));
    TRY(check_location(parameters->properties.head.location, &device));
    return LOCKED(
        graph_add_allocation(graph, device, parameters->bytes, &parameters->address, node));
}

CUresult cuGraphAddNode(CUgraphNode *node, CUgraph graph, const CUgraphNode *after,
                        size_t after_count, CUgraphNodeParams *parameters) {
    REQUIRE(parameters);
    if (parameters->type == CU_NODE_KERNEL)
        return cuGraphAddKernelNode_v2(node, graph, after, after_count, &parameters->kernel);
    if (parameters->type != CU_NODE_ALLOCATE)
        return CUDA_ERROR_NOT_SUPPORTED;
    return cuGraphAddMemAllocNode(node, graph, after, after_count, &parameters->allocation);
}

CUresult cuGraphAddNode_v2(CUgraphNode *node, CUgraph graph, const CUgraphNode *after,
                           const void *edges, size_t after_count, CUgraphNodeParams *parameters) {
    (void)edges;
    return cuGraphAddNode(node, graph, after, after_count, parameters);
}
SAME_AS(cuGraphAddNode_v3, cuGraphAddNode_v2);

CUresult cuGraphAddMemFreeNode(CUgraphNode *node, CUgraph graph, const CUgraphNode *after,
                               size_t after_count, CUdeviceptr address) {
    REQUIRE(node && (after || !after_count));
    return LOCKED(graph_add_free(graph, address, node));
}

CUresult cuGraphGetNodes(CUgraph graph, CUgraphNode *nodes, size_t *count) {
    REQUIRE(graph && count);
    size_t found = 0;
    for (CUgraphNode node = graph->first; node && (!nodes || found < *count);
         node = node->next, found++)
        if (nodes)
            nodes[found] = node;
    *count = found;
    return CUDA_SUCCESS;
}

CUresult cuGraphNodeGetType(CUgraphNode node, int *type) {
    REQUIRE(node && type);
    *type = node->type;
    return CUDA_SUCCESS;
}

CUresult cuGraphMemAllocNodeGetParams(CUgraphNode node, CUallocationNode *parameters) {
    REQUIRE(node && parameters && node->type == CU_NODE_ALLOCATE);
    CUmemProperties head = {CU_ALLOCATION_PINNED, 0, {CU_LOCATION_DEVICE, node->range->device}};
    *parameters = (CUallocationNode){
        .properties.head = head, .bytes = node->bytes, .address = node->range->address};
    return CUDA_SUCCESS;
}

static void set_outstanding(struct range *range, bool outstanding) {
    stores[range->device].outstanding +=
        range->bytes * (uint64_t)(outstanding - range->outstanding);
    range->outstanding = outstanding;
}

CUresult graph_free_allocation(void *owner) {
    struct range *range = owner;
    REQUIRE(range->outstanding);
    set_outstanding(range, false);
    if (!range->graph) {
        heap_free(range->address);
        free(range);
    }
    return CUDA_SUCCESS;
}

static CUresult upload(CUgraph graph) {
    uint64_t needed[MAX_GPUS] = {0};
    for (struct range *range = graph->ranges; range; range = range->next)
        needed[range->device] += range->outstanding ? 0 : range->bytes;
    for (CUdevice device = 0; graph->ranges && device < (int)MAX_GPUS; device++) {
        uint64_t peak = stores[device].outstanding + needed[device];
        uint64_t missing = left_of(peak, stores[device].reserved);
        if (missing && !take_memory(OWN_ACCOUNT, device, blocks_mib(missing)))
            return CUDA_ERROR_OUT_OF_MEMORY;
        stores[device].reserved += missing;
        stores[device].in_flight += left_of(peak, stores[device].in_flight);
    }
    return CUDA_SUCCESS;
}

static CUresult launch(CUgraph graph) {
    for (struct range *range = graph->ranges; range; range = range->next)
        REQUIRE(!range->outstanding || graph->frees_on_launch);
    TRY(upload(graph));
    for (struct range *range = graph->ranges; range; range = range->next)
        set_outstanding(range, range->left_behind);
    return CUDA_SUCCESS;
}

CUresult cuGraphUpload(CUgraphExec exec, CUstream stream) {
    TRY(resolve_stream(&stream));
    REQUIRE(exec && exec->instantiated);
    return LOCKED(upload(exec));
}
SAME_AS(cuGraphUpload_ptsz, cuGraphUpload);

CUresult cuGraphLaunch(CUgraphExec exec, CUstream stream) {
    TRY(resolve_stream(&stream));
    REQUIRE(exec && exec->instantiated);
    CUcontext context;
    TRY(stream_context(stream, &context));
    TRY(need_stack(context, exec->stack_bytes));
    TRY(LOCKED(launch(exec)));
    if (exec->ns)
        stream_submit(stream, context, exec->ns);
    return CUDA_SUCCESS;
}

CUresult cuGraphLaunch_ptsz(CUgraphExec exec, CUstream stream) {
    return cuGraphLaunch(exec, per_thread(stream));
}

static CUresult instantiate(CUgraphExec *exec, CUgraph graph, uint64_t flags) {
    REQUIRE(exec && graph && !graph->instantiated);
    CUcontext context;
    TRY(current_context(&context));
    uint64_t own_bytes = GRAPH_BYTES + graph->nodes * NODE_BYTES;
    uint32_t more_mib =
        blocks_mib(left_of(context->graph_bytes + own_bytes, context->most_graph_bytes));
    if (!resize_hidden(context, more_mib))
        return CUDA_ERROR_OUT_OF_MEMORY;
    context->most_graph_bytes += more_mib * MIB;
    if (flags & CU_INSTANTIATE_UPLOAD)
        TRY(upload(graph));
    context->graph_bytes += graph->own_bytes = own_bytes;
    graph->context = context;
    graph->serial = context->serial;
    graph->references++;
    graph->instantiated = true;
    graph->frees_on_launch = flags & CU_INSTANTIATE_AUTO_FREE;
    *exec = graph;
    return CUDA_SUCCESS;
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec *exec, CUgraph graph, uint64_t flags) {
    REQUIRE(!(flags & CU_INSTANTIATE_UPLOAD));
    return LOCKED(instantiate(exec, graph, flags));
}

CUresult cuGraphInstantiate(CUgraphExec *exec, CUgraph graph, CUgraphNode *error_node, char *log,
                            size_t log_size) {
    if (error_node)
        *error_node = NULL;
    if (log && log_size)
        *log = '\0';
    return cuGraphInstantiateWithFlags(exec, graph, 0);
}
SAME_AS(cuGraphInstantiate_v2, cuGraphInstantiate);

CUresult cuGraphInstantiateWithParams(CUgraphExec *exec, CUgraph graph,
                                      CUinstantiateParams *parameters) {
    REQUIRE(parameters);
    CUresult result = LOCKED(instantiate(exec, graph, parameters->flags));
    parameters->result = result != CUDA_SUCCESS;
    return result;
}
SAME_AS(cuGraphInstantiateWithParams_ptsz, cuGraphInstantiateWithParams);

void graphs_synchronise(void) {
    for (unsigned device = 0; device < MAX_GPUS; device++)
        stores[device].in_flight = 0;
}

static CUresult trim(CUdevice device) {
    uint64_t needed =
        stores[device].outstanding + left_of(stores[device].in_flight, stores[device].outstanding);
    give_back_memory(OWN_ACCOUNT, device, blocks_mib(stores[device].reserved - needed));
    stores[device].reserved = needed;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGraphMemTrim(CUdevice device) {
    TRY(check_device(device));
    return LOCKED(trim(device));
}

CUresult cuDeviceGetGraphMemAttribute(CUdevice device, int attribute, void *value) {
    TRY(check_device(device));
    REQUIRE(value && (attribute == CU_GRAPH_MEMORY_USED || attribute == CU_GRAPH_MEMORY_RESERVED));
    *(uint64_t *)value =
        attribute == CU_GRAPH_MEMORY_USED ? stores[device].outstanding : stores[device].reserved;
    return CUDA_SUCCESS;
}
