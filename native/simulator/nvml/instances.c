/* A MIG device's GPU instance and compute instance, by which nvidia-ctk names its profile. */
#include "instances.h"

#include <string.h>

/* How many compute slices each of NVML's first profiles has. A profile's number is also its id. */
static const unsigned SLICES[] = {1, 2, 3, 4, 7};
#define PROFILES (sizeof SLICES / sizeof *SLICES)

struct gpu_instance {
    nvmlDevice_t card;
    unsigned id, profile;
    struct placement placement;
};

struct compute_instance {
    nvmlDevice_t card, gpu_instance;
    unsigned id, profile;
    struct placement placement;
};

struct gpu_profile {
    unsigned id, has_p2p, slices, instances, multiprocessors;
    unsigned copy_engines, decoders, encoders, jpeg, optical_flow;
    uint64_t memory_mib;
};

struct compute_profile {
    unsigned id, slices, instances, multiprocessors;
    unsigned copy_engines, decoders, encoders, jpeg, optical_flow;
};

unsigned compute_profile_of(const struct card *instance) {
    unsigned profile = 0;
    while (profile + 1 < PROFILES && SLICES[profile] < instance->compute_slices)
        profile++;
    return profile;
}

static nvmlDevice_t card_of(const struct card *instance) {
    return (nvmlDevice_t)whole_card(nvml_machine(), instance);
}

EXPORT nvmlReturn_t nvmlDeviceGetGpuInstanceById(nvmlDevice_t device, unsigned id,
                                                 nvmlDevice_t *instance) {
    WITH_CARD(device, instance);
    if (card->parent != IN_MIG_MODE)
        return NVML_ERROR_NOT_SUPPORTED;
    if (is_off_limits(card))
        return NVML_ERROR_NO_PERMISSION;
    FOR_EACH_GPU_INSTANCE (part, card)
        if (part->number == id) {
            *instance = (nvmlDevice_t)part;
            return NVML_SUCCESS;
        }
    return NVML_ERROR_NOT_FOUND;
}

EXPORT nvmlReturn_t nvmlGpuInstanceGetComputeInstanceById(nvmlDevice_t gpu_instance, unsigned id,
                                                          nvmlDevice_t *instance) {
    WITH_CARD(gpu_instance, instance);
    *instance = gpu_instance;
    return is_instance(card) && !card->is_absent && id == 0 ? NVML_SUCCESS : NVML_ERROR_NOT_FOUND;
}

EXPORT nvmlReturn_t nvmlGpuInstanceGetInfo(nvmlDevice_t instance, struct gpu_instance *answer) {
    WITH_CARD(instance, answer);
    if (card->made) {
        struct placement placement = {card->made->start, made_profile(card)->size};
        *answer =
            (struct gpu_instance){card_of(card), card->number, made_profile(card)->id, placement};
        return NVML_SUCCESS;
    }
    unsigned start = 0;
    for (const struct card *other = nvml_machine()->cards; other < card; other++)
        start += other->parent == card->parent ? other->compute_slices : 0;
    *answer = (struct gpu_instance){
        card_of(card), card->number, compute_profile_of(card), {start, card->compute_slices}};
    return is_instance(card) ? NVML_SUCCESS : NVML_ERROR_INVALID_ARGUMENT;
}

EXPORT nvmlReturn_t nvmlComputeInstanceGetInfo_v2(nvmlDevice_t instance,
                                                  struct compute_instance *answer) {
    WITH_CARD(instance, answer);
    *answer = (struct compute_instance){
        card_of(card), instance, 0, compute_profile_of(card), {0, card->compute_slices}};
    return is_instance(card) ? NVML_SUCCESS : NVML_ERROR_INVALID_ARGUMENT;
}

/* Of a card with a fixed layout, it knows only the profiles that it is divided into. */
EXPORT nvmlReturn_t nvmlDeviceGetGpuInstanceProfileInfo(nvmlDevice_t device, unsigned profile,
                                                        struct gpu_profile *answer) {
    WITH_CARD(device, answer);
    if (is_divisible(nvml_machine(), card)) {
        if (profile >= MIG_PROFILES) /* as a driver that is older than the caller's header */
            return NVML_ERROR_INVALID_ARGUMENT;
        const struct mig_profile *own = &nvml_machine()->state->mig_profiles[card->number][profile];
        *answer = (struct gpu_profile){.id = own->id,
                                       .slices = own->slices,
                                       .instances = own->most,
                                       .multiprocessors = own->multiprocessors,
                                       .copy_engines = own->slices,
                                       .memory_mib = own->memory_mib};
        return own->slices ? NVML_SUCCESS : NVML_ERROR_NOT_SUPPORTED;
    }
    FOR_EACH_PART (part, nvml_machine(), card)
        if (is_instance(part) && compute_profile_of(part) == profile) {
            *answer = (struct gpu_profile){.id = profile,
                                           .slices = part->compute_slices,
                                           .instances = COMPUTE_SLICES / SLICES[profile],
                                           .multiprocessors = part->multiprocessors,
                                           .copy_engines = part->compute_slices,
                                           .memory_mib = part->total_mib};
            return NVML_SUCCESS;
        }
    return NVML_ERROR_NOT_SUPPORTED;
}

struct gpu_profile_v2 {
    unsigned version, counts[10]; /* as in the first version */
    uint64_t memory_mib;
    char name[96];
};

EXPORT nvmlReturn_t nvmlDeviceGetGpuInstanceProfileInfoV(nvmlDevice_t device, unsigned profile,
                                                         struct gpu_profile_v2 *answer) {
    WITH_CARD(device, answer);
    if (answer->version != (sizeof *answer | 2u << 24))
        return NVML_ERROR_ARGUMENT_VERSION_MISMATCH;
    if (!is_divisible(nvml_machine(), card))
        return NVML_ERROR_NOT_SUPPORTED;
    struct gpu_profile first;
    nvmlReturn_t result = nvmlDeviceGetGpuInstanceProfileInfo(device, profile, &first);
    if (result == NVML_SUCCESS) {
        memcpy(answer->counts, &first, sizeof answer->counts);
        answer->memory_mib = first.memory_mib;
        snprintf(answer->name, sizeof answer->name, "MIG %.15s",
                 nvml_machine()->state->mig_profiles[card->number][profile].name);
    }
    return result;
}

EXPORT nvmlReturn_t nvmlGpuInstanceGetComputeInstanceProfileInfo(nvmlDevice_t instance,
                                                                 unsigned profile, unsigned engines,
                                                                 struct compute_profile *answer) {
    WITH_CARD(instance, answer && engines == 0);
    *answer = (struct compute_profile){.id = profile,
                                       .slices = card->compute_slices,
                                       .instances = 1,
                                       .multiprocessors = card->multiprocessors,
                                       .copy_engines = card->compute_slices};
    return profile == compute_profile_of(card) ? NVML_SUCCESS : NVML_ERROR_NOT_SUPPORTED;
}
