#include "api.h"
#include "cgroup_limits.h"
#include "process.h"
#include "sizes.h"

enum {
    ATTRIBUTE_MULTIPROCESSORS = 16,
    ATTRIBUTE_INTEGRATED = 18,
    ATTRIBUTE_PCI_BUS_ID = 33,
    ATTRIBUTE_LAST = 147,
};

#define RESOURCE_MULTIPROCESSORS 24 /* the word of a CUdevResource that counts them */

/* By their numbers in CUdevice_attribute. The others read as 0, which means "not supported". */
static const int attributes[ATTRIBUTE_LAST + 1] = {
    [1] = 1024,       /* threads in a block */
    [2] = 1024,       /* block x */
    [3] = 1024,       /* block y */
    [4] = 64,         /* block z */
    [5] = INT32_MAX,  /* grid x */
    [6] = 65535,      /* grid y */
    [7] = 65535,      /* grid z */
    [8] = 49152,      /* shared memory in a block */
    [10] = 32,        /* warp size */
    [11] = INT32_MAX, /* largest pitch */
    [14] = 512,       /* texture alignment */
    [41] = 1,         /* unified addressing */
    [83] = 1,         /* managed memory */
    [102] = 1,        /* virtual memory */
    [103] = 1,        /* sharing it by file descriptor */
    [115] = 1,        /* pools */
    [121] = 1,        /* arrays with deferred mapping */
};

CUresult cuDriverGetVersion(int *version) {
    REQUIRE(version);
    *version = cuda_version();
    return CUDA_SUCCESS;
}

CUresult cuDeviceGet(CUdevice *device, int ordinal) {
    TRY(check_device(ordinal));
    REQUIRE(device);
    *device = ordinal;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetName(char *name, int capacity, CUdevice device) {
    TRY(check_device(device));
    REQUIRE(name && capacity > 0);
    snprintf(name, (size_t)capacity, "%s", card_of(device)->name);
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetUuid_v2(CUuuid *uuid, CUdevice device) {
    TRY(check_device(device));
    REQUIRE(uuid);
    *uuid = card_of(device)->uuid;
    return CUDA_SUCCESS;
}

/* For a MIG instance, the first version gives its card's. */
CUresult cuDeviceGetUuid(CUuuid *uuid, CUdevice device) {
    TRY(cuDeviceGetUuid_v2(uuid, device));
    *uuid = whole_card(machine_open(), card_of(device))->uuid;
    return CUDA_SUCCESS;
}

CUresult cuDeviceTotalMem_v2(size_t *bytes, CUdevice device) {
    TRY(check_device(device));
    REQUIRE(bytes);
    uint64_t total_bytes = usable_mib(card_of(device)) * MIB, free_bytes = 0;
    apply_own_limit(card_of(device), &total_bytes, &free_bytes);
    *bytes = total_bytes;
    return CUDA_SUCCESS;
}

CUresult cuDeviceTotalMem(unsigned *bytes, CUdevice device) {
    size_t total;
    TRY(cuDeviceTotalMem_v2(bytes ? &total : NULL, device));
    *bytes = clamp32(total);
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetAttribute(int *value, int attribute, CUdevice device) {
    TRY(check_device(device));
    REQUIRE(value && attribute >= 1 && attribute <= ATTRIBUTE_LAST);
    *value = attribute == ATTRIBUTE_PCI_BUS_ID ? (int)card_of(device)->bus : attributes[attribute];
    if (attribute == ATTRIBUTE_MULTIPROCESSORS)
        *value = (int)card_of(device)->multiprocessors;
    if (attribute == CU_DEVICE_THREADS_PER_MULTIPROCESSOR)
        *value = (int)card_of(device)->threads_per_multiprocessor;
    if (attribute == ATTRIBUTE_INTEGRATED)
        *value = has_unified_memory(card_of(device));
    if (attribute == CU_DEVICE_CAPABILITY_MAJOR)
        *value = card_of(device)->capability_major;
    if (attribute == CU_DEVICE_CAPABILITY_MINOR)
        *value = card_of(device)->capability_minor;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetPCIBusId(char *text, int capacity, CUdevice device) {
    TRY(check_device(device));
    REQUIRE(text && capacity > 0);
    snprintf(text, (size_t)capacity, "0000:%02X:00.0", card_of(device)->bus);
    return CUDA_SUCCESS;
}

CUresult cuDeviceComputeCapability(int *major, int *minor, CUdevice device) {
    TRY(check_device(device));
    REQUIRE(major && minor);
    *major = card_of(device)->capability_major;
    *minor = card_of(device)->capability_minor;
    return CUDA_SUCCESS;
}

/* A green context is given all of the device, whatever it asks for. */
CUresult cuDeviceGetDevResource(CUdevice device, void *resource, int type) {
    TRY(check_device(device));
    REQUIRE(resource);
    *(int *)resource = type;
    ((unsigned *)resource)[RESOURCE_MULTIPROCESSORS] = card_of(device)->multiprocessors;
    return CUDA_SUCCESS;
}

CUresult cuDevResourceGenerateDesc(void **description, void *resources, unsigned count) {
    static char whole_device;
    REQUIRE(description && resources && count);
    *description = &whole_device;
    return CUDA_SUCCESS;
}
