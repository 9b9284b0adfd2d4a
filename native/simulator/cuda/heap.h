/* Device memory. Callers hold the driver's lock.
 *
 * As on a GPU, a plain address cannot be read by the host, and freed addresses soon come round
 * again. Host memory stands behind an allocation only once it is read or written. */
#pragma once

#include "process.h"

CUresult heap_allocate(CUcontext context, enum memory_kind kind, uint64_t bytes,
                       CUdeviceptr *address);
CUresult heap_free(CUdeviceptr address);
void heap_free_all(CUcontext context);

/* The allocation that contains `address`. */
CUresult heap_range(CUdeviceptr address, CUdeviceptr *base, uint64_t *bytes);

/* The host memory behind a range that lies inside one allocation. */
CUresult heap_contents(CUdeviceptr address, uint64_t bytes, char **contents);
