/* What this process has allocated, and what that costs in whole blocks of the driver's.
 *
 * Freeing takes two steps around the driver's call. Once the driver has freed an address, another
 * thread can be given it, so the old record must be out of the way by then; and the memory must
 * stay charged until the driver has really let go. */
#pragma once

#include <stdbool.h>

#include "cuda_api.h"

enum allocation_kind { PLAIN, MANAGED, POOLED };

#define MARK_ALSO_ON(gpu) (UINT32_C(1) << (gpu)) /* managed memory that was moved there */
#define MARK_EXPORTED (UINT32_C(1) << 31)

struct allocation {
    CUdeviceptr address;
    uint64_t bytes;
    void *owner; /* its context, or its pool, which is charged in its place */
    unsigned gpu;
    enum allocation_kind kind;
    uint32_t marks;
    size_t cell;
};

bool tracking_start(void);
void tracking_stop(void);

/* False if there is no room to record it. */
bool tracking_record(const struct allocation *allocation);

/* Settles the reservation, and returns the MiB added: nothing for a block that is paid for. */
uint32_t tracking_charge(const struct allocation *allocation, uint32_t reserved_mib);
void tracking_release(const struct allocation *allocation);

/* Whether a small allocation could land in a block that is paid for. */
bool tracking_has_shared_blocks(unsigned gpu);

/* These return false for an address that we never saw. */
bool tracking_find(CUdeviceptr address, struct allocation *allocation);
bool tracking_find_around(CUdeviceptr inner_address, struct allocation *allocation);
bool tracking_begin_free(CUdeviceptr address, struct allocation *allocation);
void tracking_end_free(const struct allocation *allocation, bool freed);

/* True if the mark is new. What a mark stands for is released with the allocation. */
bool tracking_mark(const struct allocation *allocation, uint32_t mark);

/* The two steps for everything that dies with a context. */
void tracking_begin_destroy(CUcontext context);
void tracking_end_destroy(CUcontext context, bool destroyed);
