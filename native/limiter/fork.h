#pragma once

#include "contexts.h"
#include "holdings.h"
#include "pools.h"
#include "tracking.h"

/* A forked child has none of its parent's GPU memory, and none of the threads that held our locks.
 */
static inline void forget_parents_memory(void) {
    tracking_stop();
    holdings_forget();
    pools_forget();
    contexts_forget();
}
