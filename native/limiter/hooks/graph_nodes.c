/* Adding a node loads its kernel, and an allocation that can never fit is refused at once. */
#include "core/driver.h"
#include "core/slice.h"
#include "memory/charges.h"
#include "memory/growth.h"
#include "memory/kernels.h"
#include "sizes.h"

static CUresult check_node(const CUallocationNode *node) {
    CUdevice device;
    unsigned gpu;
    if (!node || !device_at(node->properties.head.location, &device) ||
        slice_gpu_of_device(device, &gpu) != CUDA_SUCCESS || gpu == NO_GPU)
        return CUDA_SUCCESS;
    if (node->bytes <= reachable_mib(gpu) * MIB)
        return CUDA_SUCCESS;
    if (slice_enter(device, &gpu) == CUDA_SUCCESS)
        count_refusal(gpu, blocks_mib(node->bytes));
    return CUDA_ERROR_OUT_OF_MEMORY;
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
