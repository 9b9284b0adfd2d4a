/* A graph's allocation nodes take no memory until it is uploaded or launched. A launch cannot be
 * undone, so all that it may need is reserved before. */
#include <stdlib.h>

#include "compute/pacing.h"
#include "core/driver.h"
#include "core/objects.h"
#include "memory/context_limits.h"
#include "memory/graph_store.h"
#include "memory/implicit.h"
#include "memory/kernels.h"
#include "memory/pools.h"

/* What an executable graph is expected to take for itself. */
#define BYTES_PER_NODE 8192

struct executable {
    struct driver_object object;
    struct footprint footprint;
};

struct instantiation {
    struct executable *executable;
    bool is_watched;
    struct place place;
    struct implicit_allocation implicit;
};

/* A context may keep what a graph has taken, and has room for another of that size if it does.
 * A larger graph may use that room too, so it is then no longer counted on. */
static bool has_room_of_earlier_graph(CUcontext context, uint64_t nodes) {
    struct driver_object *fitting = NULL;
    objects_lock();
    for (struct driver_object *each = object_first(DESTROYED_GRAPH); each && !fitting;
         each = each->next)
        if (each->context == context && ((struct executable *)each)->footprint.nodes >= nodes)
            object_unlink(fitting = each);
    objects_unlock();
    objects_end(fitting ?: objects_take_if(DESTROYED_GRAPH, object_ends_with, context), true);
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
    call->implicit = (struct implicit_allocation){
        .gpu = place.gpu, .expected_mib = blocks_mib(times(footprint->nodes, BYTES_PER_NODE))};
    if (grow_stack(place, footprint->stack_bytes))
        return CUDA_ERROR_OUT_OF_MEMORY;
    call->is_watched = has_room_of_earlier_graph(place.context, footprint->nodes);
    if (call->is_watched)
        implicit_watch(&call->implicit, place.gpu);
    else
        call->is_watched = implicit_begin(&call->implicit);
    return call->is_watched ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
}

static CUresult end_instantiation(struct instantiation *call, const CUgraphExec *exec,
                                  CUresult result) {
    bool fits = !call->is_watched || implicit_end_and_check(&call->implicit, 0);
    if (result != CUDA_SUCCESS) {
        free(call->executable);
        return result;
    }
    call->executable->object = (struct driver_object){
        .kind = GRAPH_EXEC, .key = (uintptr_t)*exec, .context = call->place.context};
    object_put(&call->executable->object);
    if (!fits) {
        cuGraphExecDestroy(*exec);
        objects_end(objects_take_if(DESTROYED_GRAPH, object_ends_with, call->place.context), true);
    }
    return fits ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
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
        implicit_end(&call.implicit, 0);
        implicit_watch(&call.implicit, call.place.gpu);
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
    objects_lock();
    struct executable *executable = (struct executable *)object_find(GRAPH_EXEC, (uintptr_t)exec);
    if (executable)
        *footprint = executable->footprint;
    objects_unlock();
    return executable != NULL;
}

static void note_first_placing(CUgraphExec exec) {
    objects_lock();
    struct executable *executable = (struct executable *)object_find(GRAPH_EXEC, (uintptr_t)exec);
    if (executable && !executable->footprint.was_placed)
        mark_placed(&executable->footprint);
    objects_unlock();
}

static CUresult place_with_care(enum entry_point entry, CUgraphExec exec, CUstream stream,
                                CUstream true_stream, const struct footprint *footprint) {
    struct place place;
    struct implicit_allocation first;
    uint32_t reserved_mib[MAX_GPUS] = {0};
    bool has_place = find_current_place(&place);
    CUresult result = has_place ? grow_stack(place, footprint->stack_bytes) : CUDA_SUCCESS;
    result = result ?: reserve_footprint(footprint, exec, true_stream, reserved_mib);
    bool is_first = result == CUDA_SUCCESS && !footprint->was_placed;
    if (is_first && has_place)
        implicit_watch(&first, place.gpu);
    result = result ?: CALL_VARIANT(cuGraphLaunch, entry, exec, stream);
    if (is_first && has_place)
        implicit_end(&first, 0);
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
    struct driver_object *executable = object_take(GRAPH_EXEC, (uintptr_t)exec);
    *steady_cell((uintptr_t)exec) = 0;
    if (executable)
        forget_placed(exec);
    CUresult result = CALL_CUDA(cuGraphExecDestroy, exec);
    if (executable && result == CUDA_SUCCESS) {
        executable->kind = DESTROYED_GRAPH;
        executable->key = (uintptr_t)executable;
    }
    objects_end(executable, false);
    pools_recount_all();
    return result;
}
