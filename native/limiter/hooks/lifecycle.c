#include "core/lifecycle.h"

#include "compute/turns.h"
#include "core/contexts.h"
#include "core/objects.h"
#include "core/slice.h"
#include "memory/pools.h"
#include "memory/tracking.h"

const char *on_open(const char *folder, const struct grant_file *grant) {
    return turns_open(folder, grant, live_page);
}

bool on_join(void) {
    return tracking_start();
}

/* A forked child has none of its parent's GPU memory, nor the threads that held our locks. */
void on_fork_in_child(void) {
    tracking_stop();
    objects_forget();
    pools_forget();
    contexts_forget();
}
