/* Finding room in the slice, which may mean freeing what is idle and waiting for a measurement. */
#pragma once

#include "memory/charges.h"

/* Before it refuses, it frees what is idle or dead, lets a due measurement come in, and asks for a
 * larger slice. */
bool reserve(unsigned gpu, uint32_t mib);

bool reserve_borrowing(unsigned gpu, uint32_t mib, enum borrowing borrowing);

/* A caller that holds a lock must not wait for the slice to grow. It notes what it lacks, lets go
 * of the lock, and begins again for as long as `make_up_for` says so. */
struct shortage {
    struct budget budget;
    uint32_t mib;
    unsigned growths;
};
bool reserve_without_growing(unsigned gpu, uint32_t mib, struct shortage *shortage);
bool make_up_for(struct shortage *shortage);

/* Reserves a context's estimate, and doubts it by as much again. Unless the slice has room for all
 * such doubts, it first waits until every earlier context has been measured. */
bool reserve_context(unsigned gpu, uint32_t mib, struct shortage *shortage);

/* For after the driver has taken more than was reserved. */
bool is_within_limit(unsigned gpu, enum borrowing borrowing);

/* Of what the driver took by itself. In a tight slice this waits for it to be measured. */
bool has_turned_out_to_fit(unsigned gpu);

/* What the whole slice holds. With `current`, first brings this process's part up to date. */
uint64_t charged_bytes(unsigned gpu, bool current);
