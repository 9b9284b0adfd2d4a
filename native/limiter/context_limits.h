#pragma once

#include "unseen.h"

/* Makes the current context's stack as large as a launch would, where that can still be refused.
 * Fails only for lack of memory. */
CUresult grow_stack(struct place place, uint32_t bytes);
