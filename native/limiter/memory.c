/* Plain, pitched and managed allocations: reserve, call the driver, then charge what it gave. */
#include "driver.h"
#include "sizes.h"
#include "slice.h"
#include "tracking.h"

/* One call's arguments and results. The caller's own pointers are written only on success. */
struct call {
    CUresult (*allocate)(struct call *call);
    CUresult (*undo)(CUdeviceptr address);
    uint64_t bytes; /* as expected before the call, as given after it */
    size_t width, height, pitch;
    unsigned option;
    CUdeviceptr address;
};

static CUresult free_tracked(CUdeviceptr address, CUresult (*driver_free)(CUdeviceptr)) {
    size_t record;
    if (!tracking_begin_free(address, &record))
        return driver_free(address);
    CUresult result = driver_free(address);
    unsigned gpu;
    uint32_t mib = tracking_end_free(record, result == CUDA_SUCCESS, &gpu);
    if (mib)
        slice_release(gpu, mib);
    return result;
}

static CUresult keep_if_it_fits(const struct call *call, const struct allocation *made,
                                uint32_t reserved_mib) {
    uint32_t cost_mib;
    bool recorded = tracking_add(made, &cost_mib);
    bool fits = cost_mib <= reserved_mib;
    if (!fits && slice_reserve(made->gpu, cost_mib - reserved_mib)) {
        reserved_mib = cost_mib;
        fits = true;
    }
    slice_settle(made->gpu, reserved_mib, cost_mib);
    if (recorded && fits)
        return CUDA_SUCCESS;
    free_tracked(made->address, call->undo);
    if (!recorded)
        slice_release(made->gpu, tracking_drop_blocks(made));
    return CUDA_ERROR_OUT_OF_MEMORY;
}

static CUresult allocate_in_slice(struct call *call) {
    struct allocation made;
    CUdevice device;
    CUresult result = CALL_CUDA(cuCtxGetDevice, &device);
    if (result == CUDA_SUCCESS)
        result = CALL_CUDA(cuCtxGetCurrent, &made.context);
    if (result == CUDA_SUCCESS)
        result = slice_enter(device, &made.gpu);
    if (result != CUDA_SUCCESS)
        return result;

    uint32_t reserved_mib = blocks_mib(call->bytes);
    if (!slice_try_reserve(made.gpu, reserved_mib)) {
        /* A full slice can still have room in its blocks. Only the driver knows. */
        if (call->bytes < BLOCK_BYTES && tracking_has_shared_blocks(made.gpu))
            reserved_mib = 0;
        else if (!slice_reserve(made.gpu, reserved_mib))
            return CUDA_ERROR_OUT_OF_MEMORY;
    }
    result = call->allocate(call);
    if (result != CUDA_SUCCESS || !call->address || !call->bytes) {
        slice_settle(made.gpu, reserved_mib, 0);
        return result;
    }
    made.address = call->address;
    made.bytes = call->bytes;
    return keep_if_it_fits(call, &made, reserved_mib);
}

static CUresult driver_free(CUdeviceptr address) {
    return CALL_CUDA(cuMemFree_v2, address);
}

static CUresult driver_free_legacy(CUdeviceptr address) {
    return CALL_CUDA(cuMemFree, (unsigned)address);
}

CUresult cuMemFree_v2(CUdeviceptr address) {
    return free_tracked(address, driver_free);
}

CUresult cuMemFree(unsigned address) {
    return free_tracked(address, driver_free_legacy);
}

static CUresult plain(struct call *call) {
    return CALL_CUDA(cuMemAlloc_v2, &call->address, call->bytes);
}

CUresult cuMemAlloc_v2(CUdeviceptr *address, size_t bytes) {
    if (!address)
        return CALL_CUDA(cuMemAlloc_v2, address, bytes);
    struct call call = {.allocate = plain, .undo = driver_free, .bytes = bytes};
    CUresult result = allocate_in_slice(&call);
    if (result == CUDA_SUCCESS)
        *address = call.address;
    return result;
}

static CUresult plain_legacy(struct call *call) {
    unsigned address = 0;
    CUresult result = CALL_CUDA(cuMemAlloc, &address, (unsigned)call->bytes);
    call->address = address;
    return result;
}

CUresult cuMemAlloc(unsigned *address, unsigned bytes) {
    if (!address)
        return CALL_CUDA(cuMemAlloc, address, bytes);
    struct call call = {.allocate = plain_legacy, .undo = driver_free_legacy, .bytes = bytes};
    CUresult result = allocate_in_slice(&call);
    if (result == CUDA_SUCCESS)
        *address = (unsigned)call.address;
    return result;
}

static CUresult managed(struct call *call) {
    return CALL_CUDA(cuMemAllocManaged, &call->address, call->bytes, call->option);
}

CUresult cuMemAllocManaged(CUdeviceptr *address, size_t bytes, unsigned flags) {
    if (!address)
        return CALL_CUDA(cuMemAllocManaged, address, bytes, flags);
    struct call call = {.allocate = managed, .undo = driver_free, .bytes = bytes, .option = flags};
    CUresult result = allocate_in_slice(&call);
    if (result == CUDA_SUCCESS)
        *address = call.address;
    return result;
}

static struct call rows(size_t width, size_t height, unsigned element_bytes) {
    return (struct call){.bytes = times(round_up(width, PITCH_ALIGNMENT), height),
                         .width = width,
                         .height = height,
                         .option = element_bytes};
}

static CUresult pitched(struct call *call) {
    CUresult result = CALL_CUDA(cuMemAllocPitch_v2, &call->address, &call->pitch, call->width,
                                call->height, call->option);
    call->bytes = times(call->pitch, call->height);
    return result;
}

CUresult cuMemAllocPitch_v2(CUdeviceptr *address, size_t *pitch, size_t width, size_t height,
                            unsigned element_bytes) {
    if (!address || !pitch)
        return CALL_CUDA(cuMemAllocPitch_v2, address, pitch, width, height, element_bytes);
    struct call call = rows(width, height, element_bytes);
    call.allocate = pitched;
    call.undo = driver_free;
    CUresult result = allocate_in_slice(&call);
    if (result == CUDA_SUCCESS) {
        *address = call.address;
        *pitch = call.pitch;
    }
    return result;
}

static CUresult pitched_legacy(struct call *call) {
    unsigned address = 0, pitch = 0;
    CUresult result = CALL_CUDA(cuMemAllocPitch, &address, &pitch, (unsigned)call->width,
                                (unsigned)call->height, call->option);
    call->address = address;
    call->pitch = pitch;
    call->bytes = times(pitch, call->height);
    return result;
}

CUresult cuMemAllocPitch(unsigned *address, unsigned *pitch, unsigned width, unsigned height,
                         unsigned element_bytes) {
    if (!address || !pitch)
        return CALL_CUDA(cuMemAllocPitch, address, pitch, width, height, element_bytes);
    struct call call = rows(width, height, element_bytes);
    call.allocate = pitched_legacy;
    call.undo = driver_free_legacy;
    CUresult result = allocate_in_slice(&call);
    if (result == CUDA_SUCCESS) {
        *address = (unsigned)call.address;
        *pitch = (unsigned)call.pitch;
    }
    return result;
}
