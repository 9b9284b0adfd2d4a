/* The calls that report totals show the slice in place of the card. */
#include "core/driver.h"
#include "core/slice.h"
#include "memory/reserve.h"
#include "sizes.h"

#define NVML_UUID_CAPACITY 96

static uint64_t slice_total(unsigned gpu, uint64_t card_total) {
    return gpu == NO_GPU ? card_total : smaller(slice_live(gpu)->memory_mib * MIB, card_total);
}

static CUresult limit_total(CUdevice device, uint64_t *total) {
    unsigned gpu;
    CUresult result = slice_gpu_of_device(device, &gpu);
    if (result == CUDA_SUCCESS)
        *total = slice_total(gpu, *total);
    return result;
}

CUresult cuDeviceTotalMem_v2(size_t *bytes, CUdevice device) {
    CUresult result = CALL_CUDA(cuDeviceTotalMem_v2, bytes, device);
    return result == CUDA_SUCCESS && bytes ? limit_total(device, bytes) : result;
}

CUresult cuDeviceTotalMem(unsigned *bytes, CUdevice device) {
    CUresult result = CALL_CUDA(cuDeviceTotalMem, bytes, device);
    if (result != CUDA_SUCCESS || !bytes)
        return result;
    uint64_t total = *bytes;
    result = limit_total(device, &total);
    *bytes = clamp32(total);
    return result;
}

/* What is called free can be had in one allocation, so it is a whole number of blocks. */
static CUresult limit_current_device(uint64_t *free_bytes, uint64_t *total) {
    CUdevice device;
    unsigned gpu;
    CUresult result = CALL_CUDA(cuCtxGetDevice, &device);
    if (result == CUDA_SUCCESS)
        result = slice_gpu_of_device(device, &gpu);
    if (result != CUDA_SUCCESS || gpu == NO_GPU)
        return result;
    uint64_t room = left_of(slice_live(gpu)->memory_mib * MIB, charged_bytes(gpu, true));
    if (free_bytes)
        *free_bytes = smaller(*free_bytes, room / BLOCK_BYTES * BLOCK_BYTES);
    if (total)
        *total = slice_total(gpu, *total);
    return CUDA_SUCCESS;
}

CUresult cuMemGetInfo_v2(size_t *free_bytes, size_t *total_bytes) {
    CUresult result = CALL_CUDA(cuMemGetInfo_v2, free_bytes, total_bytes);
    return result == CUDA_SUCCESS ? limit_current_device(free_bytes, total_bytes) : result;
}

CUresult cuMemGetInfo(unsigned *free_bytes, unsigned *total_bytes) {
    CUresult result = CALL_CUDA(cuMemGetInfo, free_bytes, total_bytes);
    if (result != CUDA_SUCCESS)
        return result;
    uint64_t room = free_bytes ? *free_bytes : 0, total = total_bytes ? *total_bytes : 0;
    result = limit_current_device(&room, &total);
    if (free_bytes)
        *free_bytes = clamp32(room);
    if (total_bytes)
        *total_bytes = clamp32(total);
    return result;
}

/* NVML calls its own public functions, so this may be given figures that it has limited before. */
static nvmlReturn_t limit_nvml(nvmlDevice_t device, uint64_t *total, uint64_t *free_bytes,
                               uint64_t *used, uint64_t *reserved) {
    char uuid[NVML_UUID_CAPACITY];
    unsigned gpu;
    nvmlReturn_t result = CALL_NVML(nvmlDeviceGetUUID, device, uuid, sizeof uuid);
    if (result != NVML_SUCCESS)
        return result;
    if (!slice_gpu_by_uuid(uuid, &gpu))
        return NVML_ERROR_NO_PERMISSION;
    if (gpu != NO_GPU) {
        *total = slice_total(gpu, *total);
        *used = smaller(charged_bytes(gpu, false), *total);
        *free_bytes = smaller(*free_bytes, *total - *used);
        *reserved = 0;
    }
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetMemoryInfo(nvmlDevice_t device, nvmlMemory_t *memory) {
    nvmlReturn_t result = CALL_NVML(nvmlDeviceGetMemoryInfo, device, memory);
    uint64_t reserved;
    return result != NVML_SUCCESS
               ? result
               : limit_nvml(device, &memory->total, &memory->free, &memory->used, &reserved);
}

nvmlReturn_t nvmlDeviceGetMemoryInfo_v2(nvmlDevice_t device, nvmlMemory_v2_t *memory) {
    nvmlReturn_t result = CALL_NVML(nvmlDeviceGetMemoryInfo_v2, device, memory);
    return result != NVML_SUCCESS ? result
                                  : limit_nvml(device, &memory->total, &memory->free, &memory->used,
                                               &memory->reserved);
}
