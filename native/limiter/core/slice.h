/* This process's slice: its Grant, and its place in the shared Usage file.
 *
 * Nothing is opened before the first GPU call. If either file is unusable, GPU calls fail with
 * one line on standard error, and the program goes on. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>

#include "core/grant.h"
#include "core/live_format.h"

/* A GPU of the Grant. NO_GPU stands for a card that the process can see but was not given. */
#define NO_GPU MAX_GPUS

/* All zeroes until the slice has been opened. */
extern const struct live_page *_Atomic live_page;

static inline bool takes_turns(void) {
    return atomic_load_explicit(&live_page->takes_turns, memory_order_relaxed);
}

/* False if the slice cannot be read. */
bool slice_gpu_by_uuid(const char *uuid_text, unsigned *gpu);
CUresult slice_gpu_of_device(CUdevice device, unsigned *gpu);

/* The same, and also makes sure that the process may hold memory there. */
CUresult slice_enter(CUdevice device, unsigned *gpu);
CUresult slice_enter_current(CUcontext *context, unsigned *gpu);
/* Says nothing about a card that is not ours: memory imported from one is not ours to count. */
bool slice_enter_if_granted(CUdevice device, unsigned *gpu);

/* What is fixed for life, and what can change at any moment. */
const struct grant_gpu *slice_limits(unsigned gpu);
const struct live_gpu *slice_live(unsigned gpu);
struct ledger *slice_ledger(void);

/* 0 until the process has entered. */
unsigned slice_gpu_count(void);

/* False for a location on the host. */
static inline bool device_at(CUmemLocation location, CUdevice *device) {
    *device = location.type == CU_LOCATION_DEVICE_DOMAIN ? location.id & 0xff : location.id;
    return location.type == CU_LOCATION_DEVICE || location.type == CU_LOCATION_DEVICE_DOMAIN;
}
