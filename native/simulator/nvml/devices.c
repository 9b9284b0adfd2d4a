/* What NVML says about one card. */
#include <string.h>
#include <unistd.h>

#include "cgroup_limits.h"
#include "session.h"
#include "sizes.h"

#define MEMORY_V2 ((unsigned)sizeof(nvmlMemory_v2_t) | 2u << 24)
#define NVIDIA_VENDOR_ID 0x10de

EXPORT nvmlReturn_t nvmlDeviceGetName(nvmlDevice_t device, char *text, unsigned capacity) {
    WITH_CARD(device, text);
    return copy_text(text, capacity, card->name);
}

nvmlReturn_t nvmlDeviceGetUUID(nvmlDevice_t device, char *text, unsigned capacity) {
    WITH_CARD(device, text);
    return copy_text(text, capacity, card->uuid_text);
}

nvmlReturn_t nvmlDeviceGetMemoryInfo_v2(nvmlDevice_t device, nvmlMemory_v2_t *memory) {
    WITH_CARD(device, memory);
    if (memory->version != MEMORY_V2)
        return NVML_ERROR_ARGUMENT_VERSION_MISMATCH;
    if (is_off_limits(card))
        return NVML_ERROR_NO_PERMISSION;
    if (has_unified_memory(card))
        return NVML_ERROR_NOT_SUPPORTED;
    memory->total = card->total_mib * MIB;
    memory->reserved = card->reserved_mib * MIB;
    memory->used = 0;
    FOR_EACH_PART (part, nvml_machine(), card) {
        memory->used += used_mib(&nvml_machine()->ledger, part) * MIB;
        if (nvml_machine()->state->faults & LEAK)
            memory->used += nvml_machine()->state->leaked_mib[part->number] * MIB;
    }
    memory->free = left_of(usable_mib(card) * MIB, memory->used);
    if (apply_own_limit(card, &memory->total, &memory->free)) {
        memory->used = memory->total - memory->free;
        memory->reserved = 0;
    }
    return NVML_SUCCESS;
}

/* The first version counts the driver's reserve as used. */
nvmlReturn_t nvmlDeviceGetMemoryInfo(nvmlDevice_t device, nvmlMemory_t *memory) {
    nvmlMemory_v2_t full = {.version = MEMORY_V2};
    nvmlReturn_t result = nvmlDeviceGetMemoryInfo_v2(device, memory ? &full : NULL);
    if (result == NVML_SUCCESS)
        *memory = (nvmlMemory_t){full.total, full.free, full.used + full.reserved};
    return result;
}

struct pci_info pci_at(unsigned bus) {
    struct pci_info pci = {.bus = bus, .device_id = NVIDIA_VENDOR_ID};
    snprintf(pci.legacy_bus_id, sizeof pci.legacy_bus_id, "0000:%02X:00.0", bus & 0xff);
    snprintf(pci.bus_id, sizeof pci.bus_id, "00000000:%02X:00.0", bus & 0xff);
    return pci;
}

EXPORT nvmlReturn_t nvmlDeviceGetPciInfo_v3(nvmlDevice_t device, struct pci_info *pci) {
    WITH_CARD(device, pci);
    *pci = pci_at(card->bus);
    return NVML_SUCCESS;
}

EXPORT nvmlReturn_t nvmlDeviceGetCudaComputeCapability(nvmlDevice_t device, int *major,
                                                       int *minor) {
    WITH_CARD(device, major && minor);
    *major = card->capability_major;
    *minor = card->capability_minor;
    return NVML_SUCCESS;
}

EXPORT nvmlReturn_t nvmlDeviceSetComputeMode(nvmlDevice_t device, unsigned mode) {
    WITH_CARD(device, mode == 0 || mode == EXCLUSIVE_PROCESS);
    if (geteuid() != 0)
        return NVML_ERROR_NO_PERMISSION;
    nvml_machine()->state->compute_modes[card->number] = (uint8_t)mode;
    return NVML_SUCCESS;
}

/* An instance's index counts within its card. */
static unsigned index_of(const struct card *card) {
    unsigned index = 0;
    for (const struct card *other = nvml_machine()->cards; other < card; other++)
        index += is_instance(card) ? other->parent == card->parent && !other->is_absent : 1;
    return index;
}

ANSWER(nvmlDeviceGetIndex, index_of(card))
ANSWER(nvmlDeviceGetMinorNumber, card->minor)
ANSWER(nvmlDeviceGetArchitecture, architecture_of(card))
ANSWER(nvmlDeviceGetNumGpuCores,
       card->multiprocessors *(architecture_of(card) <= TURING ||
                                       (card->capability_major == 8 && !card->capability_minor)
                                   ? 64
                                   : 128))
ANSWER(nvmlDeviceGetBrand, 14 /* NVIDIA */)
ANSWER(nvmlDeviceGetComputeMode, nvml_machine()->state->compute_modes[card->number])
ANSWER(nvmlDeviceGetPersistenceMode, 1)
ANSWER(nvmlDeviceGetDisplayMode, 0)
ANSWER(nvmlDeviceGetDisplayActive, 0)
ANSWER(nvmlDeviceGetVirtualizationMode, nvml_machine()->state->faults &VGPU_GUEST ? 2 : 0)
