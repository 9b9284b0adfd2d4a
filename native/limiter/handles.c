/* Virtual memory management. Physical memory lives while any handle, mapping or exported
 * descriptor refers to it, and belongs to no context. */
#include "handles.h"

#include <stdlib.h>
#include <sys/stat.h>

#include "charges.h"
#include "driver.h"
#include "holdings.h"
#include "slice.h"

struct physical {
    struct holding holding;
    uint32_t mib;                     /* of imported memory, the most that has been mapped */
    unsigned references, descriptors; /* the second are among the first */
    bool exported, imported;
};

struct reference {
    struct holding holding; /* a MAPPING by its address, or an EXPORTED_DESCRIPTOR */
    struct physical *physical;
    uint64_t bytes;
    struct stat file;
};

static void release_physical(struct holding *holding) {
    struct physical *physical = (struct physical *)holding;
    if (physical->exported || physical->imported)
        change_tally(holding->gpu, physical->imported ? TALLY_IMPORTED : TALLY_EXPORTED,
                     -(int64_t)physical->mib);
    if (physical->exported) /* its descriptor may have been copied or sent */
        doubt_release(holding->gpu);
    if (!physical->imported)
        release(holding->gpu, TALLY_EXACT, physical->mib);
}

static struct physical *find_physical(CUmemHandle handle) {
    return (struct physical *)holding_find(PHYSICAL_MEMORY, handle);
}

/* With the lock held. Once the last reference goes, the driver may use the handle again, so the
 * holding moves to `dying` before the driver's call. */
static void drop(struct physical *physical, struct holding **dying) {
    if (--physical->references == 0) {
        holding_unlink(&physical->holding);
        physical->holding.next = *dying;
        *dying = &physical->holding;
        begin_free(physical->holding.gpu);
    } else if (physical->references == physical->descriptors) {
        holding_unlink(&physical->holding); /* the memory lives on, but its handle does not */
        physical->holding.key = ~(uintptr_t)physical;
        holding_link(&physical->holding);
    }
}

static void end_dying(struct holding *dying, bool ended) {
    for (struct holding *next; dying; dying = next) {
        unsigned gpu = dying->gpu;
        next = dying->next;
        holding_end(dying, ended);
        end_free(gpu);
    }
}

static void remember(struct physical *physical, CUmemHandle handle, unsigned gpu) {
    physical->holding = (struct holding){
        .kind = PHYSICAL_MEMORY, .key = handle, .gpu = gpu, .release = release_physical};
    physical->references = 1;
    holding_link(&physical->holding);
}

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
    holdings_lock();
    remember(physical, *handle, gpu);
    holdings_unlock();
    return CUDA_SUCCESS;
}

CUresult cuMemRelease(CUmemHandle handle) {
    handles_notice_closed_exports();
    struct holding *dying = NULL;
    holdings_lock();
    struct physical *physical = find_physical(handle);
    if (physical)
        drop(physical, &dying);
    holdings_unlock();
    CUresult result = CALL_CUDA(cuMemRelease, handle);
    if (physical && result != CUDA_SUCCESS) {
        holdings_lock();
        physical->references++;
        holdings_unlock();
    }
    end_dying(dying, result == CUDA_SUCCESS);
    return result;
}

CUresult cuMemRetainAllocationHandle(CUmemHandle *handle, void *address) {
    CUresult result = CALL_CUDA(cuMemRetainAllocationHandle, handle, address);
    holdings_lock();
    struct physical *physical = result == CUDA_SUCCESS ? find_physical(*handle) : NULL;
    if (physical)
        physical->references++;
    holdings_unlock();
    return result;
}

/* With the lock held. If the host has no memory, the reference is never dropped. */
static struct reference *refer(struct physical *physical, enum holding_kind kind, uint64_t key) {
    struct reference *reference = calloc(1, sizeof *reference);
    if (physical)
        physical->references++;
    if (reference) {
        reference->holding = (struct holding){.kind = kind, .key = key};
        reference->physical = physical;
        holding_link(&reference->holding);
    }
    return reference;
}

CUresult cuMemMap(CUdeviceptr address, size_t bytes, size_t offset, CUmemHandle handle,
                  uint64_t flags) {
    CUresult result = CALL_CUDA(cuMemMap, address, bytes, offset, handle, flags);
    holdings_lock();
    struct physical *physical = result == CUDA_SUCCESS ? find_physical(handle) : NULL;
    /* Host memory is listed too, since one unmap can span both kinds. */
    struct reference *mapping = result == CUDA_SUCCESS ? refer(physical, MAPPING, address) : NULL;
    if (mapping)
        mapping->bytes = bytes;
    uint32_t mib = blocks_mib(offset + bytes);
    if (physical && physical->imported && mib > physical->mib) {
        change_tally(physical->holding.gpu, TALLY_IMPORTED, mib - physical->mib);
        physical->mib = mib;
    }
    holdings_unlock();
    return result;
}

/* One call may end several mappings that follow each other. */
CUresult cuMemUnmap(CUdeviceptr address, size_t bytes) {
    struct holding *mappings = NULL, *dying = NULL;
    holdings_lock();
    struct reference *mapping;
    for (CUdeviceptr at = address;
         at - address < bytes && (mapping = (struct reference *)holding_find(MAPPING, at));
         at += mapping->bytes) {
        holding_unlink(&mapping->holding);
        mapping->holding.next = mappings;
        mappings = &mapping->holding;
        if (mapping->physical)
            drop(mapping->physical, &dying);
    }
    holdings_unlock();

    CUresult result = CALL_CUDA(cuMemUnmap, address, bytes);
    holdings_lock();
    for (struct holding *kept = mappings; result != CUDA_SUCCESS && kept; kept = kept->next)
        if (((struct reference *)kept)->physical)
            ((struct reference *)kept)->physical->references++;
    holdings_unlock();
    end_dying(dying, result == CUDA_SUCCESS);
    holdings_end(mappings, result == CUDA_SUCCESS);
    handles_notice_closed_exports();
    return result;
}

/* With the lock held. */
static void drop_descriptor(struct holding *descriptor, struct holding **dying) {
    holding_unlink(descriptor);
    ((struct reference *)descriptor)->physical->descriptors--;
    drop(((struct reference *)descriptor)->physical, dying);
    free(descriptor);
}

void handles_notice_closed_exports(void) {
    if (!holdings_any(EXPORTED_DESCRIPTOR))
        return;
    struct holding *dying = NULL;
    holdings_lock();
    for (struct holding *next, *at = holding_first(EXPORTED_DESCRIPTOR); at; at = next) {
        const struct stat *exported = &((struct reference *)at)->file;
        struct stat now;
        next = at->next;
        if (fstat((int)at->key, &now) != 0 || now.st_dev != exported->st_dev ||
            now.st_ino != exported->st_ino)
            drop_descriptor(at, &dying);
    }
    holdings_unlock();
    end_dying(dying, true);
}

CUresult cuMemExportToShareableHandle(void *shareable, CUmemHandle handle, int type,
                                      uint64_t flags) {
    CUresult result = CALL_CUDA(cuMemExportToShareableHandle, shareable, handle, type, flags);
    if (result != CUDA_SUCCESS)
        return result;
    int fd = type == CU_HANDLE_FILE_DESCRIPTOR ? *(int *)shareable : -1;
    struct holding *dying = NULL;
    holdings_lock();
    struct holding *closed = holding_find(EXPORTED_DESCRIPTOR, (uint64_t)fd);
    if (closed)
        drop_descriptor(closed, &dying);
    struct physical *physical = find_physical(handle);
    if (physical && !physical->exported && !physical->imported) {
        physical->exported = true;
        change_tally(physical->holding.gpu, TALLY_EXPORTED, physical->mib);
    }
    struct reference *descriptor =
        physical && fd >= 0 ? refer(physical, EXPORTED_DESCRIPTOR, (uint64_t)fd) : NULL;
    if (descriptor) {
        fstat(fd, &descriptor->file);
        physical->descriptors++;
    }
    holdings_unlock();
    end_dying(dying, true);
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
    holdings_lock();
    struct physical *physical = find_physical(*handle);
    if (physical) {
        physical->references++;
    } else if ((physical = calloc(1, sizeof *physical))) {
        physical->imported = true;
        remember(physical, *handle, gpu);
    }
    holdings_unlock();
    return result;
}
