/* Virtual memory management. */
#include <stdlib.h>

#include "core/driver.h"
#include "core/slice.h"
#include "memory/physical.h"
#include "memory/reserve.h"

CUresult cuMemCreate(CUmemHandle *handle, size_t bytes, const CUmemAllocationProp *properties,
                     uint64_t flags) {
    CUdevice device;
    if (!handle || !properties || !device_at(properties->head.location, &device))
        return CALL_CUDA(cuMemCreate, handle, bytes, properties, flags);
    unsigned gpu;
    CUresult result = slice_enter(device, &gpu);
    if (result != CUDA_SUCCESS)
        return result;
    struct physical *physical = calloc(1, sizeof *physical);
    uint32_t mib = blocks_mib(bytes);
    if (!physical || !reserve(gpu, mib)) {
        free(physical);
        return CUDA_ERROR_OUT_OF_MEMORY;
    }
    result = CALL_CUDA(cuMemCreate, handle, bytes, properties, flags);
    settle(gpu, TALLY_EXACT, mib, result == CUDA_SUCCESS ? mib : 0);
    if (result != CUDA_SUCCESS) {
        free(physical);
        return result;
    }
    physical->mib = mib;
    objects_lock();
    physical_remember(physical, *handle, gpu);
    objects_unlock();
    return CUDA_SUCCESS;
}

CUresult cuMemRelease(CUmemHandle handle) {
    physical_drop_closed_exports();
    struct driver_object *dying = NULL;
    objects_lock();
    struct physical *physical = physical_find(handle);
    if (physical)
        physical_drop(physical, &dying);
    objects_unlock();
    CUresult result = CALL_CUDA(cuMemRelease, handle);
    if (physical && result != CUDA_SUCCESS) {
        objects_lock();
        physical->references++;
        objects_unlock();
    }
    physical_end_dying(dying, result == CUDA_SUCCESS);
    return result;
}

CUresult cuMemRetainAllocationHandle(CUmemHandle *handle, void *address) {
    CUresult result = CALL_CUDA(cuMemRetainAllocationHandle, handle, address);
    objects_lock();
    struct physical *physical = result == CUDA_SUCCESS ? physical_find(*handle) : NULL;
    if (physical)
        physical->references++;
    objects_unlock();
    return result;
}

CUresult cuMemMap(CUdeviceptr address, size_t bytes, size_t offset, CUmemHandle handle,
                  uint64_t flags) {
    CUresult result = CALL_CUDA(cuMemMap, address, bytes, offset, handle, flags);
    objects_lock();
    struct physical *physical = result == CUDA_SUCCESS ? physical_find(handle) : NULL;
    /* Host memory is listed too, since one unmap can span both kinds. */
    struct reference *mapping =
        result == CUDA_SUCCESS ? physical_refer(physical, MAPPING, address) : NULL;
    if (mapping)
        mapping->bytes = bytes;
    uint32_t mib = blocks_mib(offset + bytes);
    if (physical && physical->imported && mib > physical->mib) {
        change_tally(physical->object.gpu, TALLY_IMPORTED, mib - physical->mib);
        physical->mib = mib;
    }
    objects_unlock();
    return result;
}

/* One call may end several mappings that follow each other. */
CUresult cuMemUnmap(CUdeviceptr address, size_t bytes) {
    struct driver_object *mappings = NULL, *dying = NULL;
    objects_lock();
    struct reference *mapping;
    for (CUdeviceptr at = address;
         at - address < bytes && (mapping = (struct reference *)object_find(MAPPING, at));
         at += mapping->bytes) {
        object_unlink(&mapping->object);
        mapping->object.next = mappings;
        mappings = &mapping->object;
        if (mapping->physical)
            physical_drop(mapping->physical, &dying);
    }
    objects_unlock();

    CUresult result = CALL_CUDA(cuMemUnmap, address, bytes);
    objects_lock();
    for (struct driver_object *kept = mappings; result != CUDA_SUCCESS && kept; kept = kept->next)
        if (((struct reference *)kept)->physical)
            ((struct reference *)kept)->physical->references++;
    objects_unlock();
    physical_end_dying(dying, result == CUDA_SUCCESS);
    objects_end(mappings, result == CUDA_SUCCESS);
    physical_drop_closed_exports();
    return result;
}

CUresult cuMemExportToShareableHandle(void *shareable, CUmemHandle handle, int type,
                                      uint64_t flags) {
    CUresult result = CALL_CUDA(cuMemExportToShareableHandle, shareable, handle, type, flags);
    if (result != CUDA_SUCCESS)
        return result;
    int fd = type == CU_HANDLE_FILE_DESCRIPTOR ? *(int *)shareable : -1;
    struct driver_object *dying = NULL;
    objects_lock();
    struct driver_object *closed = object_find(EXPORTED_DESCRIPTOR, (uint64_t)fd);
    if (closed)
        physical_drop_descriptor(closed, &dying);
    struct physical *physical = physical_find(handle);
    if (physical && !physical->exported && !physical->imported) {
        physical->exported = true;
        change_tally(physical->object.gpu, TALLY_EXPORTED, physical->mib);
    }
    struct reference *descriptor =
        physical && fd >= 0 ? physical_refer(physical, EXPORTED_DESCRIPTOR, (uint64_t)fd) : NULL;
    if (descriptor) {
        fstat(fd, &descriptor->file);
        physical->descriptors++;
    }
    objects_unlock();
    physical_end_dying(dying, true);
    return result;
}

/* An import takes no new memory, so it is never refused. Its size shows when it is mapped. */
CUresult cuMemImportFromShareableHandle(CUmemHandle *handle, void *shareable, int type) {
    CUresult result = CALL_CUDA(cuMemImportFromShareableHandle, handle, shareable, type);
    CUmemAllocationProp properties;
    CUdevice device;
    unsigned gpu;
    if (result != CUDA_SUCCESS ||
        CALL_CUDA(cuMemGetAllocationPropertiesFromHandle, &properties, *handle) != CUDA_SUCCESS ||
        !device_at(properties.head.location, &device) || !slice_enter_if_granted(device, &gpu))
        return result;
    objects_lock();
    struct physical *physical = physical_find(*handle);
    if (physical) {
        physical->references++;
    } else if ((physical = calloc(1, sizeof *physical))) {
        physical->imported = true;
        physical_remember(physical, *handle, gpu);
    }
    objects_unlock();
    return result;
}
