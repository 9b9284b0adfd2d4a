/* A graph's allocation nodes take no memory until it is uploaded or launched. A launch cannot be
 * undone, so all that it may need is reserved before. */
#include <stdlib.h>

#include "charges.h"
#include "context_limits.h"
#include "driver.h"
#include "footprint.h"
#include "holdings.h"
#include "kernels.h"
#include "pacing.h"
#include "pools.h"
#include "slice.h"
#include "unseen.h"

/* What an executable graph is expected to take for itself. */
#define BYTES_PER_NODE 8192

struct executable {
    struct holding holding;
    struct footprint footprint;
};

/* The graph whose memory is in place on each GPU, and how large the store was then. */
static struct {
    _Atomic(CUgraphExec) exec;
    _Atomic uint64_t store_bytes;
    _Atomic uint64_t left_behind_mib; /* the most that all graphs so far can have left there */
} resident[MAX_GPUS];

static CUresult check_node(const CUallocationNode *node) {
    CUdevice device;
    unsigned gpu;
    if (!node || !device_at(node->properties.head.location, &device) ||
        slice_gpu_of_device(device, &gpu) != CUDA_SUCCESS || gpu == NO_GPU)
        return CUDA_SUCCESS;
    return node->bytes > slice_limits(gpu)->memory_mib * MIB ? CUDA_ERROR_OUT_OF_MEMORY
                                                             : CUDA_SUCCESS;
}

static CUresult load_kernel_of(const CUkernelNode *node) {
    return node ? load_kernel(node->function ?: node->kernel, NULL) : CUDA_SUCCESS;
}

static CUresult check_any_node(const CUgraphNodeParams *node) {
    if (node && node->type == CU_NODE_KERNEL)
        return load_kernel_of(&node->kernel);
    return node && node->type == CU_NODE_ALLOCATE ? check_node(&node->allocation) : CUDA_SUCCESS;
}

#define ADD_NODE(check, ...) (check ?: CALL_CUDA(__VA_ARGS__))

/* The first version's parameters end before `kernel`. */
CUresult cuGraphAddKernelNode(CUgraphNode *node, CUgraph graph, const CUgraphNode *after,
                              size_t after_count, const CUkernelNode *parameters) {
    return ADD_NODE(load_kernel(parameters ? parameters->function : NULL, NULL),
                    cuGraphAddKernelNode, node, graph, after, after_count, parameters);
}

CUresult cuGraphAddKernelNode_v2(CUgraphNode *node, CUgraph graph, const CUgraphNode *after,
                                 size_t after_count, const CUkernelNode *parameters) {
    return ADD_NODE(load_kernel_of(parameters), cuGraphAddKernelNode_v2, node, graph, after,
                    after_count, parameters);
}

CUresult cuGraphAddMemAllocNode(CUgraphNode *node, CUgraph graph, const CUgraphNode *after,
                                size_t after_count, CUallocationNode *parameters) {
    return ADD_NODE(check_node(parameters), cuGraphAddMemAllocNode, node, graph, after, after_count,
                    parameters);
}

CUresult cuGraphAddNode(CUgraphNode *node, CUgraph graph, const CUgraphNode *after,
                        size_t after_count, CUgraphNodeParams *parameters) {
    return ADD_NODE(check_any_node(parameters), cuGraphAddNode, node, graph, after, after_count,
                    parameters);
}

CUresult cuGraphAddNode_v2(CUgraphNode *node, CUgraph graph, const CUgraphNode *after,
                           const void *edges, size_t after_count, CUgraphNodeParams *parameters) {
    return ADD_NODE(check_any_node(parameters), cuGraphAddNode_v2, node, graph, after, edges,
                    after_count, parameters);
}

CUresult cuGraphAddNode_v3(CUgraphNode *node, CUgraph graph, const CUgraphNode *after,
                           const void *edges, size_t after_count, CUgraphNodeParams *parameters) {
    return ADD_NODE(check_any_node(parameters), cuGraphAddNode_v3, node, graph, after, edges,
                    after_count, parameters);
}

struct instantiation {
    struct executable *executable;
    bool is_watched;
    struct place place;
    struct unseen unseen;
};

/* A context may keep what a graph has taken, and has room for another of that size if it does.
 * A larger graph may use that room too, so it is then no longer counted on. */
static bool has_room_of_earlier_graph(CUcontext context, uint64_t nodes) {
    struct holding *fitting = NULL;
    holdings_lock();
    for (struct holding *each = holding_first(DESTROYED_GRAPH); each && !fitting; each = each->next)
        if (each->context == context && ((struct executable *)each)->footprint.nodes >= nodes)
            holding_unlink(fitting = each);
    holdings_unlock();
    holdings_end(fitting ?: holdings_take_if(DESTROYED_GRAPH, holding_ends_with, context), true);
    return fitting != NULL;
}

static CUresult begin_instantiation(CUgraph graph, struct instantiation *call) {
    *call = (struct instantiation){.executable = malloc(sizeof *call->executable)};
    if (!call->executable)
        return CUDA_ERROR_OUT_OF_MEMORY;
    const struct footprint *footprint = &call->executable->footprint;
    CUresult result = measure_footprint(graph, &call->executable->footprint);
    if (result != CUDA_SUCCESS || !find_current_place(&call->place))
        return result;
    struct place place = call->place;
    call->unseen = (struct unseen){
        .gpu = place.gpu, .expected_mib = blocks_mib(times(footprint->nodes, BYTES_PER_NODE))};
    if (grow_stack(place, footprint->stack_bytes))
        return CUDA_ERROR_OUT_OF_MEMORY;
    call->is_watched = has_room_of_earlier_graph(place.context, footprint->nodes);
    if (call->is_watched)
        unseen_watch(&call->unseen, place.gpu);
    else
        call->is_watched = unseen_begin(&call->unseen);
    return call->is_watched ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
}

static CUresult end_instantiation(struct instantiation *call, const CUgraphExec *exec,
                                  CUresult result) {
    bool fits = !call->is_watched || unseen_end_and_check(&call->unseen, 0);
    if (result != CUDA_SUCCESS) {
        free(call->executable);
        return result;
    }
    call->executable->holding = (struct holding){
        .kind = GRAPH_EXEC, .key = (uintptr_t)*exec, .context = call->place.context};
    holding_put(&call->executable->holding);
    if (!fits) {
        cuGraphExecDestroy(*exec);
        holdings_end(holdings_take_if(DESTROYED_GRAPH, holding_ends_with, call->place.context),
                     true);
    }
    return fits ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
}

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

static CUresult reserve_footprint(const struct footprint *footprint, CUgraphExec exec,
                                  CUstream stream, uint32_t reserved_mib[MAX_GPUS]) {
    for (unsigned gpu = 0; gpu < MAX_GPUS; gpu++)
        if (footprint->pools[gpu] && !reserve_on(gpu, footprint, exec, stream, &reserved_mib[gpu]))
            return CUDA_ERROR_OUT_OF_MEMORY;
    return CUDA_SUCCESS;
}

static void settle_footprint(const struct footprint *footprint, CUgraphExec placed,
                             const uint32_t reserved_mib[MAX_GPUS]) {
    for (unsigned gpu = 0; gpu < MAX_GPUS; gpu++) {
        if (footprint->pools[gpu]) {
            pool_recount(footprint->pools[gpu], reserved_mib[gpu]);
            resident[gpu].store_bytes = pool_size_bytes(footprint->pools[gpu]);
            resident[gpu].exec = placed;
        }
    }
}

#define INSTANTIATE(name, ...)                                                                     \
    __extension__({                                                                                \
        struct instantiation call_;                                                                \
        CUresult begun_ = begin_instantiation(graph, &call_);                                      \
        end_instantiation(&call_, exec, begun_ ?: CALL_CUDA(name, exec, graph, __VA_ARGS__));      \
    })

CUresult cuGraphInstantiate(CUgraphExec *exec, CUgraph graph, CUgraphNode *error_node, char *log,
                            size_t log_size) {
    return INSTANTIATE(cuGraphInstantiate, error_node, log, log_size);
}

CUresult cuGraphInstantiate_v2(CUgraphExec *exec, CUgraph graph, CUgraphNode *error_node, char *log,
                               size_t log_size) {
    return INSTANTIATE(cuGraphInstantiate_v2, error_node, log, log_size);
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec *exec, CUgraph graph, uint64_t flags) {
    return INSTANTIATE(cuGraphInstantiateWithFlags, flags);
}

static CUresult instantiate_with(enum entry_point entry, CUgraphExec *exec, CUgraph graph,
                                 CUinstantiateParams *parameters) {
    struct instantiation call;
    uint32_t reserved_mib[MAX_GPUS] = {0};
    CUresult result = begin_instantiation(graph, &call);
    struct executable *executable = call.executable;
    bool uploads =
        result == CUDA_SUCCESS && parameters && parameters->flags & CU_INSTANTIATE_UPLOAD;
    if (uploads && call.is_watched) { /* A process that holds a reservation cannot be measured. */
        unseen_end(&call.unseen, 0);
        unseen_watch(&call.unseen, call.place.gpu);
    }
    if (uploads) {
        CUstream stream = parameters->upload_stream;
        stream = entry == ENTRY_cuGraphInstantiateWithParams ? stream : per_thread(stream);
        result = reserve_footprint(&executable->footprint, NULL, stream, reserved_mib);
    }
    if (result == CUDA_SUCCESS)
        result = CALL_VARIANT(cuGraphInstantiateWithParams, entry, exec, graph, parameters);
    else if (parameters)
        parameters->result = 1; /* CUDA_GRAPH_INSTANTIATE_ERROR */
    if (uploads)
        settle_footprint(&executable->footprint, result == CUDA_SUCCESS ? *exec : NULL,
                         reserved_mib);
    return end_instantiation(&call, exec, result);
}

CUresult cuGraphInstantiateWithParams(CUgraphExec *exec, CUgraph graph,
                                      CUinstantiateParams *parameters) {
    return instantiate_with(ENTRY_cuGraphInstantiateWithParams, exec, graph, parameters);
}

CUresult cuGraphInstantiateWithParams_ptsz(CUgraphExec *exec, CUgraph graph,
                                           CUinstantiateParams *parameters) {
    return instantiate_with(ENTRY_cuGraphInstantiateWithParams_ptsz, exec, graph, parameters);
}

static bool footprint_of(CUgraphExec exec, struct footprint *footprint) {
    holdings_lock();
    struct executable *executable = (struct executable *)holding_find(GRAPH_EXEC, (uintptr_t)exec);
    if (executable)
        *footprint = executable->footprint;
    holdings_unlock();
    return executable != NULL;
}

static void note_first_placing(CUgraphExec exec) {
    holdings_lock();
    struct executable *executable = (struct executable *)holding_find(GRAPH_EXEC, (uintptr_t)exec);
    if (executable && !executable->footprint.was_placed) {
        executable->footprint.was_placed = true;
        for (unsigned gpu = 0; executable->footprint.leaves_allocations && gpu < MAX_GPUS; gpu++)
            resident[gpu].left_behind_mib += executable->footprint.mib[gpu];
    }
    holdings_unlock();
}

static CUresult place_with_care(enum entry_point entry, CUgraphExec exec, CUstream stream,
                                CUstream true_stream, const struct footprint *footprint) {
    struct place place;
    struct unseen first;
    uint32_t reserved_mib[MAX_GPUS] = {0};
    bool has_place = find_current_place(&place);
    CUresult result = has_place ? grow_stack(place, footprint->stack_bytes) : CUDA_SUCCESS;
    result = result ?: reserve_footprint(footprint, exec, true_stream, reserved_mib);
    bool is_first = result == CUDA_SUCCESS && !footprint->was_placed;
    if (is_first && has_place)
        unseen_watch(&first, place.gpu);
    result = result ?: CALL_VARIANT(cuGraphLaunch, entry, exec, stream);
    if (is_first && has_place)
        unseen_end(&first, 0);
    if (is_first && result == CUDA_SUCCESS)
        note_first_placing(exec);
    settle_footprint(footprint, result == CUDA_SUCCESS ? exec : NULL, reserved_mib);
    if (result == CUDA_SUCCESS && !footprint->allocates)
        mark_steady((uintptr_t)exec);
    return result;
}

static CUresult place(enum entry_point entry, CUgraphExec exec, CUstream stream,
                      CUstream true_stream) {
    struct footprint footprint;
    int capturing = 0;
    if (is_steady((uintptr_t)exec) || !footprint_of(exec, &footprint) ||
        (CALL_CUDA(cuStreamIsCapturing, true_stream, &capturing) == CUDA_SUCCESS && capturing))
        return CALL_VARIANT(cuGraphLaunch, entry, exec, stream);
    return place_with_care(entry, exec, stream, true_stream, &footprint);
}

CUresult cuGraphLaunch(CUgraphExec exec, CUstream stream) {
    return PACED(stream, (uintptr_t)exec, place(ENTRY_cuGraphLaunch, exec, stream, stream));
}

CUresult cuGraphLaunch_ptsz(CUgraphExec exec, CUstream stream) {
    return PACED(per_thread(stream), (uintptr_t)exec,
                 place(ENTRY_cuGraphLaunch_ptsz, exec, stream, per_thread(stream)));
}

CUresult cuGraphUpload(CUgraphExec exec, CUstream stream) {
    return place(ENTRY_cuGraphUpload, exec, stream, stream);
}

CUresult cuGraphUpload_ptsz(CUgraphExec exec, CUstream stream) {
    return place(ENTRY_cuGraphUpload_ptsz, exec, stream, per_thread(stream));
}

CUresult cuGraphExecDestroy(CUgraphExec exec) {
    struct holding *executable = holding_take(GRAPH_EXEC, (uintptr_t)exec);
    *steady_cell((uintptr_t)exec) = 0;
    for (unsigned gpu = 0; executable && gpu < MAX_GPUS; gpu++)
        if (resident[gpu].exec == exec)
            resident[gpu].exec = NULL;
    CUresult result = CALL_CUDA(cuGraphExecDestroy, exec);
    if (executable && result == CUDA_SUCCESS) {
        executable->kind = DESTROYED_GRAPH;
        executable->key = (uintptr_t)executable;
    }
    holdings_end(executable, false);
    pools_recount_all();
    return result;
}
