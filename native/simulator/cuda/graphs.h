/* Graphs. Callers hold the driver's lock. `node` may be NULL. */
#pragma once

#include "streams.h"

CUresult graph_add_allocation(CUgraph graph, CUdevice device, uint64_t bytes, CUdeviceptr *address,
                              CUgraphNode *node);
CUresult graph_add_free(CUgraph graph, CUdeviceptr address, CUgraphNode *node);
CUresult graph_add_kernel(CUgraph graph, CUfunction function, int64_t ns, CUgraphNode *node);

/* For an allocation that a launch has left behind. */
CUresult graph_free_allocation(void *owner);
void graphs_synchronise(void);
