/* Plain, pitched and managed allocations: reserve, call the driver, then charge what it gave. */
#include "core/contexts.h"
#include "core/driver.h"
#include "core/slice.h"
#include "memory/pools.h"
#include "memory/reserve.h"
#include "memory/tracking.h"

/* One call's arguments and results. The caller's own pointers are written only on success. */
struct call {
    CUresult (*allocate)(struct call *call);
    enum entry_point undo;
    enum allocation_kind kind;
    uint64_t bytes; /* as expected before the call, as given after it */
    size_t width, height, pitch;
    unsigned option;
    CUdeviceptr address;
};

static CUresult driver_free(enum entry_point entry, CUdeviceptr address, CUstream stream) {
    if (entry == ENTRY_cuMemFree_v2)
        return CALL_CUDA(cuMemFree_v2, address);
    if (entry == ENTRY_cuMemFree)
        return CALL_CUDA(cuMemFree, (unsigned)address);
    return CALL_VARIANT(cuMemFreeAsync, entry, address, stream);
}

/* Any of the frees takes any kind of allocation. Plain memory that is freed in a stream stops
 * counting at once. */
static CUresult free_tracked(enum entry_point entry, CUdeviceptr address, CUstream stream) {
    struct allocation allocation;
    if (!tracking_begin_free(address, &allocation))
        return driver_free(entry, address, stream);
    if (allocation.kind == POOLED && entry != ENTRY_cuMemFree_v2)
        pool_expect_free(allocation.owner, allocation.bytes,
                         entry == ENTRY_cuMemFreeAsync ? stream : per_thread(stream));
    begin_free(allocation.gpu);
    CUresult result = driver_free(entry, address, stream);
    tracking_end_free(&allocation, result == CUDA_SUCCESS);
    end_free(allocation.gpu);
    if (result == CUDA_SUCCESS && allocation.kind == POOLED)
        pool_lose_allocation(allocation.owner);
    return result;
}

CUresult cuMemFree_v2(CUdeviceptr address) {
    return free_tracked(ENTRY_cuMemFree_v2, address, NULL);
}

CUresult cuMemFree(unsigned address) {
    return free_tracked(ENTRY_cuMemFree, address, NULL);
}

CUresult cuMemFreeAsync(CUdeviceptr address, CUstream stream) {
    return free_tracked(ENTRY_cuMemFreeAsync, address, stream);
}

CUresult cuMemFreeAsync_ptsz(CUdeviceptr address, CUstream stream) {
    return free_tracked(ENTRY_cuMemFreeAsync_ptsz, address, stream);
}

static CUresult keep_if_it_fits(const struct call *call, const struct allocation *made,
                                uint32_t reserved_mib) {
    bool as_reserved = tracking_charge(made, reserved_mib) <= reserved_mib;
    if ((as_reserved || is_within_limit(made->gpu, NONE_OF_THE_HEADROOM)) && tracking_record(made))
        return CUDA_SUCCESS;
    begin_free(made->gpu);
    driver_free(call->undo, made->address, NULL);
    tracking_release(made);
    end_free(made->gpu);
    return CUDA_ERROR_OUT_OF_MEMORY;
}

static CUresult try_allocation(struct call *call, struct allocation *made, uint32_t reserved_mib) {
    CUresult result = call->allocate(call);
    if (result != CUDA_SUCCESS || !call->address || !call->bytes) {
        settle(made->gpu, TALLY_EXACT, reserved_mib, 0);
        return result;
    }
    made->address = call->address;
    made->bytes = call->bytes;
    return keep_if_it_fits(call, made, reserved_mib);
}

static CUresult allocate_in_slice(struct call *call) {
    struct allocation made = {.kind = call->kind};
    CUcontext context;
    CUresult result = slice_enter_current(&context, &made.gpu);
    if (result != CUDA_SUCCESS)
        return result;
    made.owner = owning_context(context);

    uint32_t mib = blocks_mib(call->bytes);
    if (try_reserve(made.gpu, mib))
        return try_allocation(call, &made, mib);
    /* A full slice can still have room in its blocks. Only the driver knows. */
    if (call->bytes < BLOCK_BYTES && tracking_has_shared_blocks(made.gpu)) {
        result = try_allocation(call, &made, 0);
        if (result != CUDA_ERROR_OUT_OF_MEMORY)
            return result;
    }
    return reserve(made.gpu, mib) ? try_allocation(call, &made, mib) : CUDA_ERROR_OUT_OF_MEMORY;
}

static CUresult plain(struct call *call) {
    return CALL_CUDA(cuMemAlloc_v2, &call->address, call->bytes);
}

CUresult cuMemAlloc_v2(CUdeviceptr *address, size_t bytes) {
    if (!address)
        return CALL_CUDA(cuMemAlloc_v2, address, bytes);
    struct call call = {.allocate = plain, .undo = ENTRY_cuMemFree_v2, .bytes = bytes};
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
    struct call call = {.allocate = plain_legacy, .undo = ENTRY_cuMemFree, .bytes = bytes};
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
    struct call call = {.allocate = managed,
                        .kind = MANAGED,
                        .undo = ENTRY_cuMemFree_v2,
                        .bytes = bytes,
                        .option = flags};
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
    call.undo = ENTRY_cuMemFree_v2;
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
    call.undo = ENTRY_cuMemFree;
    CUresult result = allocate_in_slice(&call);
    if (result == CUDA_SUCCESS) {
        *address = (unsigned)call.address;
        *pitch = (unsigned)call.pitch;
    }
    return result;
}
