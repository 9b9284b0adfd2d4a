/* Allocations that one process opens in another. See `sum` in ledger.c for who pays. */
#include <stdlib.h>

#include "core/contexts.h"
#include "core/driver.h"
#include "core/objects.h"
#include "core/slice.h"
#include "memory/charges.h"
#include "memory/tracking.h"

struct import {
    struct driver_object object;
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

static void release_import(struct driver_object *object) {
    change_tally(object->gpu, TALLY_IMPORTED, -(int64_t)((struct import *)object)->mib);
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
    objects_lock();
    struct import *import = (struct import *)object_find(IPC_IMPORT, *address);
    if (!import && (import = malloc(sizeof *import))) {
        struct driver_object object = {.kind = IPC_IMPORT,
                                       .key = *address,
                                       .gpu = gpu,
                                       .context = context,
                                       .release = release_import};
        *import = (struct import){object, blocks_mib(bytes), 0};
        object_link(&import->object);
        change_tally(gpu, TALLY_IMPORTED, import->mib);
    }
    if (import)
        import->references++;
    objects_unlock();
    return result;
}

CUresult cuIpcOpenMemHandle(CUdeviceptr *address, CUipcMemHandle handle, unsigned flags) {
    return note_opened(address, CALL_CUDA(cuIpcOpenMemHandle, address, handle, flags));
}

CUresult cuIpcOpenMemHandle_v2(CUdeviceptr *address, CUipcMemHandle handle, unsigned flags) {
    return note_opened(address, CALL_CUDA(cuIpcOpenMemHandle_v2, address, handle, flags));
}

CUresult cuIpcCloseMemHandle(CUdeviceptr address) {
    objects_lock();
    struct import *import = (struct import *)object_find(IPC_IMPORT, address);
    bool last = import && --import->references == 0;
    if (last)
        object_unlink(&import->object);
    objects_unlock();
    CUresult result = CALL_CUDA(cuIpcCloseMemHandle, address);
    if (import && result != CUDA_SUCCESS) {
        objects_lock();
        import->references++;
        objects_unlock();
    }
    if (last)
        object_end(&import->object, result == CUDA_SUCCESS);
    return result;
}
