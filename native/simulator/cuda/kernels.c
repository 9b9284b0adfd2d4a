/* Launches. No kernel runs, though a few take time or have an effect. A launch loads its kernel
 * and grows the context's stack if it has to, and that memory stays taken. */
#include <string.h>

#include "api.h"
#include "graphs.h"
#include "modules.h"

#define PACKED_ARGUMENTS ((void *)1)
#define LONGEST_KERNEL_NS (UINT64_C(1) << 50)
#define CHURN_ROUND_NS 4
#define BYTES_PER_NS 900

/* Each takes one 64-bit amount first. The arguments may also come packed, in `extra`. */
static int64_t duration_ns(CUfunction function, CUdevice device, void **arguments, void **extra) {
    const void *first = function->kind == INSTANT ? NULL : arguments ? arguments[0] : NULL;
    for (; function->kind != INSTANT && extra && extra[0]; extra += 2)
        first = extra[0] == PACKED_ARGUMENTS ? extra[1] : first;
    uint64_t amount = 0;
    if (first)
        memcpy(&amount, first, sizeof amount);
    int64_t ns = (int64_t)smaller(amount, LONGEST_KERNEL_NS);
    if (function->kind == SPIN || !ns)
        return ns;
    ns = function->kind == CHURN ? ns * CHURN_ROUND_NS : ns * 2 / BYTES_PER_NS;
    return ns * COMPUTE_SLICES / card_of(device)->compute_slices;
}

static CUresult launch_on(CUstream stream, CUfunction function, void **arguments, void **extra) {
    CUcontext context;
    TRY(resolve_stream(&stream));
    TRY(stream_context(stream, &context));
    if (!function || !function->module)
        return CUDA_ERROR_INVALID_HANDLE;
    if (function->last_serial != context->serial) {
        TRY(load_function(function, context));
        function->last_serial = context->serial;
    }
    int64_t ns = duration_ns(function, context->device, arguments, extra);
    if (stream->capture)
        return LOCKED(graph_add_kernel(stream->capture, function, ns, NULL));
    TRY(need_stack(context, function->stack_bytes));
    if (ns)
        stream_submit(stream, context, ns);
    return CUDA_SUCCESS;
}

static CUresult add_node(CUgraphNode *node, CUgraph graph, CUfunction function,
                         const CUkernelNode *kernel) {
    CUcontext context;
    TRY(current_context(&context));
    REQUIRE(node && graph && function);
    TRY(load_function(function, context));
    int64_t ns = duration_ns(function, context->device, kernel->arguments, kernel->extra);
    return LOCKED(graph_add_kernel(graph, function, ns, node));
}

CUresult cuGraphAddKernelNode(CUgraphNode *node, CUgraph graph, const CUgraphNode *after,
                              size_t after_count, const CUkernelNode *kernel) {
    REQUIRE((after || !after_count) && kernel);
    return add_node(node, graph, kernel->function, kernel);
}

CUresult cuGraphAddKernelNode_v2(CUgraphNode *node, CUgraph graph, const CUgraphNode *after,
                                 size_t after_count, const CUkernelNode *kernel) {
    REQUIRE((after || !after_count) && kernel);
    return add_node(node, graph, kernel->function ?: kernel->kernel, kernel);
}

CUresult cuLaunchGridAsync(CUfunction function, int width, int height, CUstream stream) {
    REQUIRE(width && height);
    return launch_on(stream, function, NULL, NULL);
}

CUresult cuLaunchGrid(CUfunction function, int width, int height) {
    return cuLaunchGridAsync(function, width, height, NULL);
}

CUresult cuLaunch(CUfunction function) {
    return cuLaunchGrid(function, 1, 1);
}

CUresult cuLaunchKernel(LAUNCH_PARAMETERS, void **extra) {
    REQUIRE(grid_x && grid_y && grid_z && block_x && block_y && block_z &&
            shared_bytes <= 48 * 1024 && !(arguments && extra));
    TRY(launch_on(stream, function, arguments, extra));
    if (!function->effect)
        return CUDA_SUCCESS;
    CUcontext context;
    TRY(current_context(&context));
    REQUIRE(arguments);
    return function->effect(context->device, (const void *)arguments, (uint64_t)grid_x * block_x);
}

CUresult cuLaunchKernel_ptsz(LAUNCH_PARAMETERS, void **extra) {
    stream = per_thread(stream);
    return cuLaunchKernel(LAUNCH_ARGUMENTS, extra);
}

CUresult cuLaunchCooperativeKernel(LAUNCH_PARAMETERS) {
    return cuLaunchKernel(LAUNCH_ARGUMENTS, NULL);
}

CUresult cuLaunchCooperativeKernel_ptsz(LAUNCH_PARAMETERS) {
    return cuLaunchKernel_ptsz(LAUNCH_ARGUMENTS, NULL);
}

static CUresult launch_shaped(const struct launch_shape *shape, CUfunction function,
                              void **arguments, void **extra, __typeof__(&cuLaunchKernel) launch) {
    REQUIRE(shape);
    return launch(function, shape->grid[0], shape->grid[1], shape->grid[2], shape->block[0],
                  shape->block[1], shape->block[2], shape->shared_bytes, shape->stream, arguments,
                  extra);
}

CUresult cuLaunchKernelEx(const void *config, CUfunction function, void **arguments, void **extra) {
    return launch_shaped(config, function, arguments, extra, cuLaunchKernel);
}

CUresult cuLaunchKernelEx_ptsz(const void *config, CUfunction function, void **arguments,
                               void **extra) {
    return launch_shaped(config, function, arguments, extra, cuLaunchKernel_ptsz);
}

CUresult cuLaunchCooperativeKernelMultiDevice(void *launches, unsigned count, unsigned flags) {
    const struct device_launch *each = launches;
    REQUIRE(each && count && flags < 4);
    for (unsigned i = 0; i < count; i++)
        TRY(cuLaunchKernelEx(&each[i].shape, each[i].function, each[i].arguments, NULL));
    return CUDA_SUCCESS;
}
