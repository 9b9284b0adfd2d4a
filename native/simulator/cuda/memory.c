#include <string.h>

#include "api.h"
#include "heap.h"
#include "sizes.h"

enum { ATTACH_GLOBAL = 1, ATTACH_HOST = 2 };

#define LOCKED(call)                                                                               \
    __extension__({                                                                                \
        lock_driver();                                                                             \
        CUresult locked_ = (call);                                                                 \
        unlock_driver();                                                                           \
        locked_;                                                                                   \
    })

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

CUresult cuMemFree_v2(CUdeviceptr address) {
    TRY(check_initialised());
    return address ? LOCKED(heap_free(address)) : CUDA_SUCCESS;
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
    uint64_t found_base, found_bytes;
    TRY(check_initialised());
    if (LOCKED(heap_range(address, &found_base, &found_bytes)) != CUDA_SUCCESS)
        return CUDA_ERROR_NOT_FOUND;
    if (base)
        *base = found_base;
    if (bytes)
        *bytes = found_bytes;
    return CUDA_SUCCESS;
}

static CUresult contents_of(CUdeviceptr address, uint64_t bytes, char **contents) {
    static char nothing;
    CUcontext context;
    TRY(current_context(&context));
    *contents = &nothing;
    return bytes ? LOCKED(heap_contents(address, bytes, contents)) : CUDA_SUCCESS;
}

CUresult cuMemcpyHtoD_v2(CUdeviceptr to, const void *from, size_t bytes) {
    char *contents;
    TRY(contents_of(to, bytes, &contents));
    REQUIRE(from || !bytes);
    if (bytes)
        memmove(contents, from, bytes);
    return CUDA_SUCCESS;
}

CUresult cuMemcpyDtoH_v2(void *to, CUdeviceptr from, size_t bytes) {
    char *contents;
    TRY(contents_of(from, bytes, &contents));
    REQUIRE(to || !bytes);
    if (bytes)
        memmove(to, contents, bytes);
    return CUDA_SUCCESS;
}

CUresult cuMemcpyDtoD_v2(CUdeviceptr to, CUdeviceptr from, size_t bytes) {
    char *contents;
    TRY(contents_of(from, bytes, &contents));
    return cuMemcpyHtoD_v2(to, contents, bytes);
}

CUresult cuMemsetD8_v2(CUdeviceptr to, unsigned char value, size_t count) {
    char *contents;
    TRY(contents_of(to, count, &contents));
    memset(contents, value, count);
    return CUDA_SUCCESS;
}

CUresult cuMemsetD32_v2(CUdeviceptr to, unsigned value, size_t count) {
    char *contents;
    TRY(contents_of(to, times(count, sizeof value), &contents));
    REQUIRE(to % sizeof value == 0);
    for (size_t i = 0; i < count; i++)
        memcpy(contents + i * sizeof value, &value, sizeof value);
    return CUDA_SUCCESS;
}
