/* Allocations that one process opens in another. See `sum` in ledger.c for who pays. */
#include <stdlib.h>

#include "charges.h"
#include "contexts.h"
#include "driver.h"
#include "holdings.h"
#include "slice.h"
#include "tracking.h"

struct import {
    struct holding holding;
    uint32_t mib;
    unsigned references;
};

CUresult cuIpcGetMemHandle(CUipcMemHandle *handle, CUdeviceptr address) {
    CUresult result = CALL_CUDA(cuIpcGetMemHandle, handle, address);
    struct allocation allocation;
    if (result == CUDA_SUCCESS && tracking_find_around(address, &allocation) &&
        allocation.kind == PLAIN && tracking_mark(&allocation, MARK_EXPORTED))
        change_tally(allocation.gpu, TALLY_EXPORTED, blocks_mib(allocation.bytes));
    return result;
}

static void release_import(struct holding *holding) {
    change_tally(holding->gpu, TALLY_IMPORTED, -(int64_t)((struct import *)holding)->mib);
}

static CUresult note_opened(const CUdeviceptr *address, CUresult result) {
    CUcontext context;
    CUdevice device;
    CUdeviceptr base;
    size_t bytes;
    unsigned gpu;
    if (result != CUDA_SUCCESS || CALL_CUDA(cuCtxGetCurrent, &context) != CUDA_SUCCESS ||
        CALL_CUDA(cuMemGetAddressRange_v2, &base, &bytes, *address) != CUDA_SUCCESS ||
        CALL_CUDA(cuPointerGetAttribute, &device, CU_POINTER_DEVICE_ORDINAL, *address) !=
            CUDA_SUCCESS ||
        !slice_enter_if_granted(device, &gpu))
        return result;
    context = owning_context(context);
    holdings_lock();
    struct import *import = (struct import *)holding_find(IPC_IMPORT, *address);
    if (!import && (import = malloc(sizeof *import))) {
        struct holding holding = {.kind = IPC_IMPORT,
                                  .key = *address,
                                  .gpu = gpu,
                                  .context = context,
                                  .release = release_import};
        *import = (struct import){holding, blocks_mib(bytes), 0};
        holding_link(&import->holding);
        change_tally(gpu, TALLY_IMPORTED, import->mib);
    }
    if (import)
        import->references++;
    holdings_unlock();
    return result;
}

CUresult cuIpcOpenMemHandle(CUdeviceptr *address, CUipcMemHandle handle, unsigned flags) {
    return note_opened(address, CALL_CUDA(cuIpcOpenMemHandle, address, handle, flags));
}

CUresult cuIpcOpenMemHandle_v2(CUdeviceptr *address, CUipcMemHandle handle, unsigned flags) {
    return note_opened(address, CALL_CUDA(cuIpcOpenMemHandle_v2, address, handle, flags));
}

CUresult cuIpcCloseMemHandle(CUdeviceptr address) {
    holdings_lock();
    struct import *import = (struct import *)holding_find(IPC_IMPORT, address);
    bool last = import && --import->references == 0;
    if (last)
        holding_unlink(&import->holding);
    holdings_unlock();
    CUresult result = CALL_CUDA(cuIpcCloseMemHandle, address);
    if (import && result != CUDA_SUCCESS) {
        holdings_lock();
        import->references++;
        holdings_unlock();
    }
    if (last)
        holding_end(&import->holding, result == CUDA_SUCCESS);
    return result;
}
