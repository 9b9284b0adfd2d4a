/* The room that graphs' allocation nodes take in each device's store. */
#pragma once

#include "memory/footprint.h"

/* Around an upload or a launch. `placed` is NULL if that failed, and `exec` if it is still to be
 * instantiated. What was reserved is settled also after a refusal. */
CUresult reserve_footprint(const struct footprint *footprint, CUgraphExec exec, CUstream stream,
                           uint32_t reserved_mib[MAX_GPUS]);
void settle_footprint(const struct footprint *footprint, CUgraphExec placed,
                      const uint32_t reserved_mib[MAX_GPUS]);

/* After a graph's first upload or launch, and before its end. */
void mark_placed(struct footprint *footprint);
void forget_placed(CUgraphExec exec);
