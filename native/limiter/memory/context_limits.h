#pragma once

#include "memory/implicit.h"

#define SIZED_LIMITS (CU_LIMIT_HEAP + 1)

/* Of the current context, for a limit below `SIZED_LIMITS`. */
CUresult set_sized_limit(CUcontext context, unsigned gpu, int limit, size_t value);

/* Makes the current context's stack as large as a launch would, where that can still be refused.
 * Fails only for lack of memory. */
CUresult grow_stack(struct place place, uint32_t bytes);
