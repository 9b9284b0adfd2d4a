/* MIG instances. Each GPU instance has at most one compute instance. */
#include "session.h"
#include "sizes.h"

#define MOST_INSTANCES 7

struct attributes {
    unsigned multiprocessors, copy_engines, decoders, encoders, jpeg, optical_flow;
    unsigned gpu_slices, compute_slices;
    uint64_t memory_mib;
};

EXPORT nvmlReturn_t nvmlDeviceGetMigMode(nvmlDevice_t device, unsigned *current,
                                         unsigned *pending) {
    WITH_CARD(device, current && pending);
    *current = *pending = 1;
    return card->parent == IN_MIG_MODE ? NVML_SUCCESS : NVML_ERROR_NOT_SUPPORTED;
}

EXPORT nvmlReturn_t nvmlDeviceGetMaxMigDeviceCount(nvmlDevice_t device, unsigned *count) {
    WITH_CARD(device, count);
    *count = card->parent == IN_MIG_MODE ? MOST_INSTANCES : 0;
    return NVML_SUCCESS;
}

EXPORT nvmlReturn_t nvmlDeviceIsMigDeviceHandle(nvmlDevice_t device, unsigned *answer) {
    WITH_CARD(device, answer);
    *answer = is_instance(card);
    return NVML_SUCCESS;
}

EXPORT nvmlReturn_t nvmlDeviceGetMigDeviceHandleByIndex(nvmlDevice_t device, unsigned index,
                                                        nvmlDevice_t *instance) {
    WITH_CARD(device, instance);
    if (card->parent != IN_MIG_MODE)
        return NVML_ERROR_NOT_SUPPORTED;
    if (index >= MOST_INSTANCES)
        return NVML_ERROR_INVALID_ARGUMENT;
    FOR_EACH_PART (part, nvml_machine(), card)
        if (index-- == 0) {
            *instance = (nvmlDevice_t)part;
            return NVML_SUCCESS;
        }
    return NVML_ERROR_NOT_FOUND;
}

EXPORT nvmlReturn_t nvmlDeviceGetDeviceHandleFromMigDeviceHandle(nvmlDevice_t device,
                                                                 nvmlDevice_t *parent) {
    WITH_CARD(device, parent);
    *parent = (nvmlDevice_t)whole_card(nvml_machine(), card);
    return is_instance(card) ? NVML_SUCCESS : NVML_ERROR_INVALID_ARGUMENT;
}

EXPORT nvmlReturn_t nvmlDeviceGetGpuInstanceId(nvmlDevice_t device, unsigned *id) {
    WITH_CARD(device, id);
    *id = card->number;
    return is_instance(card) ? NVML_SUCCESS : NVML_ERROR_NOT_SUPPORTED;
}

EXPORT nvmlReturn_t nvmlDeviceGetComputeInstanceId(nvmlDevice_t device, unsigned *id) {
    WITH_CARD(device, id);
    *id = 0;
    return is_instance(card) ? NVML_SUCCESS : NVML_ERROR_NOT_SUPPORTED;
}

EXPORT nvmlReturn_t nvmlDeviceGetAttributes_v2(nvmlDevice_t device, struct attributes *answer) {
    WITH_CARD(device, answer);
    *answer = (struct attributes){.multiprocessors = card->multiprocessors,
                                  .copy_engines = card->compute_slices,
                                  .gpu_slices = card->compute_slices,
                                  .compute_slices = card->compute_slices,
                                  .memory_mib = card->total_mib};
    return is_instance(card) ? NVML_SUCCESS : NVML_ERROR_NOT_SUPPORTED;
}

/* `nvidia-smi` lists an instance only if this answers. It has the total, free and used bytes. */
EXPORT nvmlReturn_t nvmlDeviceGetBAR1MemoryInfo(nvmlDevice_t device, uint64_t bytes[3]) {
    WITH_CARD(device, bytes);
    bytes[0] = bytes[1] = card->total_mib * MIB;
    bytes[2] = 0;
    return NVML_SUCCESS;
}
