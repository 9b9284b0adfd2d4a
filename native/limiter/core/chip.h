/* What follows from the size of a card's chip. Only for a GPU that the process has entered. */
#pragma once

#include "cuda_api.h"

/* How many threads it can hold at once. Each has a stack. 0 if the driver does not say. */
uint64_t resident_threads(CUdevice device);

/* Of the current device, or else the first, as in 90. */
unsigned compute_capability(void);

/* What a context is charged until it has been measured. */
uint32_t context_estimate_mib(unsigned gpu, CUdevice device);
