/* A MIG device's GPU instance and compute instance, by which nvidia-ctk names its profile.
 * The handle of either is the MIG device's own. */
#include "session.h"

/* How many compute slices each of NVML's first profiles has. A profile's number is also its id. */
static const unsigned SLICES[] = {1, 2, 3, 4, 7};
#define PROFILES (sizeof SLICES / sizeof *SLICES)

struct placement {
    unsigned start, size;
};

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

static unsigned profile_of(const struct card *instance) {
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
    FOR_EACH_PART (part, nvml_machine(), card)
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
    return is_instance(card) && id == 0 ? NVML_SUCCESS : NVML_ERROR_NOT_FOUND;
}

EXPORT nvmlReturn_t nvmlGpuInstanceGetInfo(nvmlDevice_t instance, struct gpu_instance *answer) {
    WITH_CARD(instance, answer);
    unsigned start = 0;
    for (const struct card *other = nvml_machine()->cards; other < card; other++)
        start += other->parent == card->parent ? other->compute_slices : 0;
    *answer = (struct gpu_instance){
        card_of(card), card->number, profile_of(card), {start, card->compute_slices}};
    return is_instance(card) ? NVML_SUCCESS : NVML_ERROR_INVALID_ARGUMENT;
}

EXPORT nvmlReturn_t nvmlComputeInstanceGetInfo_v2(nvmlDevice_t instance,
                                                  struct compute_instance *answer) {
    WITH_CARD(instance, answer);
    *answer = (struct compute_instance){
        card_of(card), instance, 0, profile_of(card), {0, card->compute_slices}};
    return is_instance(card) ? NVML_SUCCESS : NVML_ERROR_INVALID_ARGUMENT;
}

/* It knows only the profiles that the card is divided into. */
EXPORT nvmlReturn_t nvmlDeviceGetGpuInstanceProfileInfo(nvmlDevice_t device, unsigned profile,
                                                        struct gpu_profile *answer) {
    WITH_CARD(device, answer);
    FOR_EACH_PART (part, nvml_machine(), card)
        if (is_instance(part) && profile_of(part) == profile) {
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

EXPORT nvmlReturn_t nvmlGpuInstanceGetComputeInstanceProfileInfo(nvmlDevice_t instance,
                                                                 unsigned profile, unsigned engines,
                                                                 struct compute_profile *answer) {
    WITH_CARD(instance, answer && engines == 0);
    *answer = (struct compute_profile){.id = profile,
                                       .slices = card->compute_slices,
                                       .instances = 1,
                                       .multiprocessors = card->multiprocessors,
                                       .copy_engines = card->compute_slices};
    return profile == profile_of(card) ? NVML_SUCCESS : NVML_ERROR_NOT_SUPPORTED;
}
