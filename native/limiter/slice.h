/* This process's slice: its Grant, and its place in the shared Usage file.
 *
 * Nothing is opened before the first GPU call. If either file is unusable, GPU calls fail with
 * one line on standard error, and the program goes on. */
#pragma once

#include <stdbool.h>

#include "grant_format.h"

/* A GPU of the Grant. NO_GPU stands for a card that the process can see but was not given. */
#define NO_GPU MAX_GPUS

/* False if the slice cannot be read. */
bool slice_gpu_by_uuid(const char *uuid_text, unsigned *gpu);
CUresult slice_gpu_of_device(CUdevice device, unsigned *gpu);

/* The same, and also makes sure that the process may hold memory there. */
CUresult slice_enter(CUdevice device, unsigned *gpu);

const struct grant_gpu *slice_limits(unsigned gpu);
uint64_t slice_used_bytes(unsigned gpu);

/* As in ledger.h, and only after `slice_enter`. */
bool slice_try_reserve(unsigned gpu, uint32_t mib);
bool slice_reserve(unsigned gpu, uint32_t mib);
void slice_settle(unsigned gpu, uint32_t reserved_mib, uint32_t kept_mib);
void slice_release(unsigned gpu, uint32_t mib);
