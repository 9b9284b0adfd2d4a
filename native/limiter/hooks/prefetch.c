/* Managed memory is charged in full on the GPU where it is allocated. Moving it to another of the
 * slice's GPUs charges it there too, until it is freed. */
#include "core/driver.h"
#include "core/slice.h"
#include "memory/reserve.h"
#include "memory/tracking.h"

static CUresult charge_move(CUdeviceptr address, CUmemLocation destination) {
    struct allocation allocation;
    CUdevice device;
    unsigned gpu;
    if (!device_at(destination, &device) || device < 0 ||
        !tracking_find_around(address, &allocation) || allocation.kind != MANAGED)
        return CUDA_SUCCESS;
    CUresult result = slice_enter(device, &gpu);
    if (result != CUDA_SUCCESS || gpu == allocation.gpu || allocation.marks & MARK_ALSO_ON(gpu))
        return result;
    uint32_t mib = blocks_mib(allocation.bytes);
    if (!reserve(gpu, mib))
        return CUDA_ERROR_OUT_OF_MEMORY;
    settle(gpu, TALLY_UNATTRIBUTED, mib, tracking_mark(&allocation, MARK_ALSO_ON(gpu)) ? mib : 0);
    return CUDA_SUCCESS;
}

/* Each location holds from its first index up to the next location's. */
static CUresult charge_moves(const CUdeviceptr *addresses, size_t count,
                             const CUmemLocation *locations, const size_t *first_indexes,
                             size_t location_count) {
    CUresult result = CUDA_SUCCESS;
    bool complete = addresses && locations && first_indexes && location_count;
    for (size_t i = 0, at = 0; complete && result == CUDA_SUCCESS && i < count; i++) {
        while (at + 1 < location_count && first_indexes[at + 1] <= i)
            at++;
        result = charge_move(addresses[i], locations[at]);
    }
    return result;
}

#define TO_DEVICE(name)                                                                            \
    CUresult name(CUdeviceptr address, size_t bytes, CUdevice device, CUstream stream) {           \
        return charge_move(address, (CUmemLocation){CU_LOCATION_DEVICE, device})                   \
                   ?: CALL_CUDA(name, address, bytes, device, stream);                             \
    }
#define TO_LOCATION(name)                                                                          \
    CUresult name(CUdeviceptr address, size_t bytes, CUmemLocation location, unsigned flags,       \
                  CUstream stream) {                                                               \
        return charge_move(address, location)                                                      \
                   ?: CALL_CUDA(name, address, bytes, location, flags, stream);                    \
    }
#define BATCH(name)                                                                                \
    CUresult name(PREFETCH_BATCH_PARAMETERS) {                                                     \
        return charge_moves(addresses, count, locations, first_indexes, location_count)            \
                   ?: CALL_CUDA(name, addresses, sizes, count, locations, first_indexes,           \
                                location_count, flags, stream);                                    \
    }

TO_DEVICE(cuMemPrefetchAsync)
TO_DEVICE(cuMemPrefetchAsync_ptsz)
TO_LOCATION(cuMemPrefetchAsync_v2)
TO_LOCATION(cuMemPrefetchAsync_v2_ptsz)
BATCH(cuMemPrefetchBatchAsync)
BATCH(cuMemPrefetchBatchAsync_ptsz)
BATCH(cuMemDiscardAndPrefetchBatchAsync)
BATCH(cuMemDiscardAndPrefetchBatchAsync_ptsz)
