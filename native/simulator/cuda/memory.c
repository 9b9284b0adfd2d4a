#include "api.h"
#include "graphs.h"
#include "heap.h"
#include "pools.h"
#include "sizes.h"
#include "work.h"

enum { ATTACH_GLOBAL = 1, ATTACH_HOST = 2 };

static CUresult allocate(enum memory_kind kind, CUdeviceptr *address, uint64_t bytes) {
    CUcontext context;
    TRY(current_context(&context));
    REQUIRE(address && bytes);
    return LOCKED(heap_allocate(context, kind, bytes, address));
}

static CUresult allocate_rows(enum memory_kind kind, CUdeviceptr *address, size_t *pitch,
                              size_t width, size_t height, unsigned element_bytes) {
    bool valid = pitch && (element_bytes == 4 || element_bytes == 8 || element_bytes == 16);
    uint64_t row_bytes = round_up(width, PITCH_ALIGNMENT);
    TRY(allocate(kind, valid ? address : NULL, times(row_bytes, height)));
    *pitch = row_bytes;
    return CUDA_SUCCESS;
}

CUresult cuMemAlloc_v2(CUdeviceptr *address, size_t bytes) {
    return allocate(PLAIN, address, bytes);
}

CUresult cuMemAlloc(unsigned *address, unsigned bytes) {
    CUdeviceptr wide;
    TRY(allocate(PLAIN_BELOW_4GIB, address ? &wide : NULL, bytes));
    *address = (unsigned)wide;
    return CUDA_SUCCESS;
}

CUresult cuMemAllocPitch_v2(CUdeviceptr *address, size_t *pitch, size_t width, size_t height,
                            unsigned element_bytes) {
    return allocate_rows(PLAIN, address, pitch, width, height, element_bytes);
}

CUresult cuMemAllocPitch(unsigned *address, unsigned *pitch, unsigned width, unsigned height,
                         unsigned element_bytes) {
    CUdeviceptr wide;
    size_t wide_pitch;
    TRY(allocate_rows(PLAIN_BELOW_4GIB, address ? &wide : NULL, pitch ? &wide_pitch : NULL, width,
                      height, element_bytes));
    *address = (unsigned)wide;
    *pitch = (unsigned)wide_pitch;
    return CUDA_SUCCESS;
}

CUresult cuMemAllocManaged(CUdeviceptr *address, size_t bytes, unsigned flags) {
    bool valid = flags == ATTACH_GLOBAL || flags == ATTACH_HOST;
    return allocate(MANAGED, valid ? address : NULL, bytes);
}

/* Every free takes plain, managed, pooled and graph allocations. `stream` is NULL for at once. */
static CUresult free_any(CUdeviceptr address, struct cuda_stream *stream) {
    struct found found;
    if (!address)
        return CUDA_SUCCESS;
    if (stream && stream->capture)
        return graph_add_free(stream->capture, address, NULL);
    TRY(heap_find(address, &found));
    REQUIRE(found.base == address && found.lodger.kind < OF_A_MODULE);
    if (found.lodger.kind == OF_A_GRAPH)
        return graph_free_allocation(found.lodger.owner);
    if (found.lodger.kind == POOLED)
        pool_take_back(found.lodger.owner, found.lodger.backing, found.bytes, stream);
    return heap_free(address);
}

/* It waits for the device, and the memory counts until then. */
CUresult cuMemFree_v2(CUdeviceptr address) {
    CUcontext context;
    if (address && current_context(&context) == CUDA_SUCCESS)
        work_await_all(context->device);
    return LOCKED(free_any(address, NULL));
}

CUresult cuMemFreeAsync(CUdeviceptr address, CUstream stream) {
    TRY(resolve_stream(&stream));
    return LOCKED(free_any(address, stream));
}

CUresult cuMemFreeAsync_ptsz(CUdeviceptr address, CUstream stream) {
    return cuMemFreeAsync(address, per_thread(stream));
}

CUresult cuMemFree(unsigned address) {
    return cuMemFree_v2(address);
}

CUresult cuMemGetInfo_v2(size_t *free_bytes, size_t *total_bytes) {
    CUcontext context;
    TRY(current_context(&context));
    if (free_bytes)
        *free_bytes = free_memory_bytes(context->device);
    return total_bytes ? cuDeviceTotalMem_v2(total_bytes, context->device) : CUDA_SUCCESS;
}

CUresult cuMemGetInfo(unsigned *free_bytes, unsigned *total_bytes) {
    size_t room, total;
    TRY(cuMemGetInfo_v2(&room, &total));
    if (free_bytes)
        *free_bytes = clamp32(room);
    if (total_bytes)
        *total_bytes = clamp32(total);
    return CUDA_SUCCESS;
}

CUresult cuMemGetAddressRange_v2(CUdeviceptr *base, size_t *bytes, CUdeviceptr address) {
    struct found found;
    TRY(check_initialised());
    if (LOCKED(heap_find(address, &found)) != CUDA_SUCCESS)
        return CUDA_ERROR_NOT_FOUND;
    if (base)
        *base = found.base;
    if (bytes)
        *bytes = found.bytes;
    return CUDA_SUCCESS;
}

CUresult cuPointerGetAttribute(void *value, int attribute, CUdeviceptr address) {
    struct found found;
    TRY(LOCKED(heap_find(address, &found)));
    REQUIRE(value);
    if (attribute != CU_POINTER_DEVICE_ORDINAL)
        return CUDA_ERROR_NOT_SUPPORTED;
    *(int *)value = found.lodger.backing->device;
    return CUDA_SUCCESS;
}

static CUresult migrate(CUdeviceptr address, size_t bytes, CUdevice device) {
    struct found found;
    TRY(heap_find(address, &found));
    REQUIRE(found.memory_kind == MANAGED && bytes && bytes <= found.base + found.bytes - address);
    backing_migrate(found.lodger.backing, device);
    return CUDA_SUCCESS;
}

CUresult cuMemPrefetchAsync_v2(CUdeviceptr address, size_t bytes, CUmemLocation location,
                               unsigned flags, CUstream stream) {
    CUdevice device;
    TRY(resolve_stream(&stream));
    TRY(check_location(location, &device));
    REQUIRE(flags == 0);
    return LOCKED(migrate(address, bytes, device));
}
SAME_AS(cuMemPrefetchAsync_v2_ptsz, cuMemPrefetchAsync_v2);

CUresult cuMemPrefetchAsync(CUdeviceptr address, size_t bytes, CUdevice device, CUstream stream) {
    CUmemLocation location = {device == ON_HOST ? CU_LOCATION_HOST : CU_LOCATION_DEVICE, device};
    return cuMemPrefetchAsync_v2(address, bytes, location, 0, stream);
}
SAME_AS(cuMemPrefetchAsync_ptsz, cuMemPrefetchAsync);

CUresult cuMemPrefetchBatchAsync(PREFETCH_BATCH_PARAMETERS) {
    REQUIRE(addresses && sizes && locations && first_indexes && location_count && !flags);
    for (size_t at = 0; at < location_count; at++)
        for (size_t i = first_indexes[at];
             i < (at + 1 < location_count ? first_indexes[at + 1] : count); i++)
            TRY(cuMemPrefetchAsync_v2(addresses[i], sizes[i], locations[at], 0, stream));
    return CUDA_SUCCESS;
}
SAME_AS(cuMemPrefetchBatchAsync_ptsz, cuMemPrefetchBatchAsync);
SAME_AS(cuMemDiscardAndPrefetchBatchAsync, cuMemPrefetchBatchAsync);
SAME_AS(cuMemDiscardAndPrefetchBatchAsync_ptsz, cuMemPrefetchBatchAsync);
