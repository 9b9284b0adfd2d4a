/* Device memory. Callers hold the driver's lock.
 *
 * As on a GPU, a plain address cannot be read by the host, and freed addresses soon come round
 * again. Host memory stands behind an allocation only once it is read or written. */
#pragma once

#include "backing.h"

CUresult heap_allocate(CUcontext context, enum memory_kind kind, uint64_t bytes,
                       CUdeviceptr *address);

/* Memory that the heap only gives an address to. It takes over the caller's reference to
 * `backing`, and with no context, it ends with none. */
struct lodger {
    struct backing *backing;
    CUcontext context;
    enum { POOLED = 1, OF_A_GRAPH, OF_A_MODULE, MAPPED, OPENED } kind;
    void *owner;
};
CUresult heap_lodge(struct lodger lodger, uint64_t bytes, CUdeviceptr *address);
CUresult heap_lodge_at(struct lodger lodger, uint64_t bytes, CUdeviceptr address);
CUdeviceptr heap_reserve_addresses(uint64_t bytes);
void heap_return_addresses(CUdeviceptr base, uint64_t bytes);

struct found {
    CUdeviceptr base;
    uint64_t bytes;
    uint64_t offset_in_backing; /* of `base` */
    enum memory_kind memory_kind;
    struct lodger lodger; /* its kind is 0 for the heap's own */
};

/* The allocation that contains `address`. */
CUresult heap_find(CUdeviceptr address, struct found *found);

CUresult heap_free(CUdeviceptr address);
void heap_free_all(CUcontext context);

/* Where an OPENED allocation begins in its backing. */
uint64_t opened_offset(const void *owner);
