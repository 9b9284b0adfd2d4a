/* What this process has allocated, and what that costs in whole blocks of the driver's.
 *
 * Freeing takes two steps around the driver's call. Once the driver has freed an address, another
 * thread can be given it, so the old record must be out of the way by then; and the memory must
 * stay charged until the driver has really let go. */
#pragma once

#include <stdbool.h>

#include "cuda_api.h"

struct allocation {
    CUdeviceptr address;
    uint64_t bytes;
    CUcontext context;
    unsigned gpu;
};

bool tracking_start(void);
void tracking_stop(void);

/* Stores the MiB that the allocation adds: nothing for a block that is already paid for.
 * Returns false if it could not be recorded; `tracking_drop_blocks` then undoes the rest. */
bool tracking_add(const struct allocation *allocation, uint32_t *added_mib);

/* Returns the MiB that no allocation needs any longer. */
uint32_t tracking_drop_blocks(const struct allocation *allocation);

/* Whether a small allocation could land in a block that is paid for. */
bool tracking_has_shared_blocks(unsigned gpu);

/* Returns false for an address that we never saw. */
bool tracking_begin_free(CUdeviceptr address, size_t *record);
/* Returns the MiB to release on `*gpu`. */
uint32_t tracking_end_free(size_t record, bool freed, unsigned *gpu);

/* The same for everything that dies with a context. */
void tracking_begin_destroy(CUcontext context);
uint32_t tracking_end_destroy(CUcontext context, bool destroyed);
