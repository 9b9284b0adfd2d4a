/* Making and destroying MIG instances, with the errors that nvml.h gives. Only a card without a
 * fixed layout can be divided. */
#include <pthread.h>
#include <time.h>

#include "instances.h"
#include "processes.h"

#define HANG_PAUSE_NS 20000000
#define MOST_SLOTS 32

static pthread_mutex_t making = PTHREAD_MUTEX_INITIALIZER;

/* Profiles are found by their ids, which are not their numbers. */
static nvmlReturn_t find_profile(const struct card *card, unsigned id,
                                 const struct mig_profile **profile) {
    if (!is_divisible(nvml_machine(), card))
        return NVML_ERROR_NOT_SUPPORTED;
    if (is_off_limits(card))
        return NVML_ERROR_NO_PERMISSION;
    const struct mig_profile *all = nvml_machine()->state->mig_profiles[card->number];
    for (*profile = all; *profile < all + MIG_PROFILES; ++*profile)
        if ((*profile)->slices && (*profile)->id == id)
            return NVML_SUCCESS;
    return NVML_ERROR_INVALID_ARGUMENT;
}

#define WITH_PROFILE(id)                                                                           \
    const struct mig_profile *profile;                                                             \
    nvmlReturn_t found_ = find_profile(card, id, &profile);                                        \
    if (found_ != NVML_SUCCESS)                                                                    \
    return found_

#define WITH_MADE(handle, outputs_given)                                                           \
    WITH_CARD(handle, outputs_given);                                                              \
    if (!card->made || !nvml_machine()->may_monitor_mig)                                           \
    return card->made ? NVML_ERROR_NO_PERMISSION : NVML_ERROR_NOT_SUPPORTED

static nvmlReturn_t move_to(struct made_instance *made, enum mig_stage stage) {
    made->stage = stage;
    nvml_machine()->state->mig_changes++;
    return NVML_SUCCESS;
}

EXPORT nvmlReturn_t nvmlDeviceGetGpuInstancePossiblePlacements_v2(nvmlDevice_t device, unsigned id,
                                                                  struct placement *places,
                                                                  unsigned *count) {
    WITH_CARD(device, count);
    WITH_PROFILE(id);
    *count = 0;
    for (unsigned start = 0; start < MOST_SLOTS; start++)
        if (profile->starts >> start & 1) {
            if (places)
                places[*count] = (struct placement){start, profile->size};
            ++*count;
        }
    return NVML_SUCCESS;
}

EXPORT nvmlReturn_t nvmlDeviceGetGpuInstances(nvmlDevice_t device, unsigned id,
                                              nvmlDevice_t *instances, unsigned *count) {
    WITH_CARD(device, instances && count);
    WITH_PROFILE(id);
    *count = 0;
    FOR_EACH_GPU_INSTANCE (part, card)
        if (made_profile(part) == profile)
            instances[(*count)++] = (nvmlDevice_t)part;
    return NVML_SUCCESS;
}

static const struct card *free_device(const struct card *card, const struct mig_profile *profile,
                                      struct placement place) {
    unsigned alike = 0;
    FOR_EACH_GPU_INSTANCE (part, card) {
        unsigned start = part->made->start;
        if (start < place.start + place.size && place.start < start + made_profile(part)->size)
            return NULL;
        alike += made_profile(part) == profile;
    }
    const struct machine *machine = nvml_machine();
    for (unsigned index = 0; alike < profile->most && index < machine->card_count; index++)
        if (machine->cards[index].made && !machine->cards[index].made->stage)
            return &machine->cards[index];
    return NULL;
}

EXPORT nvmlReturn_t nvmlDeviceCreateGpuInstanceWithPlacement(nvmlDevice_t device, unsigned id,
                                                             const struct placement *place,
                                                             nvmlDevice_t *instance) {
    WITH_CARD(device, place && instance);
    WITH_PROFILE(id);
    if (place->start >= MOST_SLOTS || !(profile->starts >> place->start & 1) ||
        place->size != profile->size)
        return NVML_ERROR_INVALID_ARGUMENT;
    pthread_mutex_lock(&making);
    const struct card *part = free_device(card, profile, *place);
    if (part) {
        part->made->card = card->number;
        part->made->profile =
            (uint32_t)(profile - nvml_machine()->state->mig_profiles[card->number]);
        part->made->start = place->start;
        move_to(part->made, GPU_INSTANCE);
        *instance = (nvmlDevice_t)part;
    }
    pthread_mutex_unlock(&making);
    return part ? NVML_SUCCESS : NVML_ERROR_INSUFFICIENT_RESOURCES;
}

EXPORT nvmlReturn_t nvmlGpuInstanceCreateComputeInstance(nvmlDevice_t gpu_instance, unsigned id,
                                                         nvmlDevice_t *instance) {
    WITH_MADE(gpu_instance, instance);
    while (nvml_machine()->state->faults & COMPUTE_INSTANCE_HANGS)
        nanosleep(&(struct timespec){.tv_nsec = HANG_PAUSE_NS}, NULL);
    if (id != compute_profile_of(card))
        return NVML_ERROR_NOT_SUPPORTED;
    if (card->made->stage != GPU_INSTANCE)
        return NVML_ERROR_INSUFFICIENT_RESOURCES;
    *instance = gpu_instance;
    return move_to(card->made, WITH_COMPUTE_INSTANCE);
}

EXPORT nvmlReturn_t nvmlGpuInstanceGetComputeInstances(nvmlDevice_t gpu_instance, unsigned id,
                                                       nvmlDevice_t *instances, unsigned *count) {
    WITH_MADE(gpu_instance, instances && count);
    if ((*count = id == compute_profile_of(card) && !card->is_absent))
        instances[0] = gpu_instance;
    return NVML_SUCCESS;
}

EXPORT nvmlReturn_t nvmlComputeInstanceDestroy(nvmlDevice_t instance) {
    WITH_MADE(instance, true);
    if (card->is_absent)
        return NVML_ERROR_INVALID_ARGUMENT;
    unsigned processes = 0;
    list_processes(instance, WITH_CONTEXTS, &processes, NULL, 0);
    if (processes || nvml_machine()->state->faults & INSTANCE_IN_USE)
        return NVML_ERROR_IN_USE;
    return move_to(card->made, GPU_INSTANCE);
}

EXPORT nvmlReturn_t nvmlGpuInstanceDestroy(nvmlDevice_t instance) {
    WITH_MADE(instance, true);
    if (card->made->stage != GPU_INSTANCE || nvml_machine()->state->faults & INSTANCE_IN_USE)
        return NVML_ERROR_IN_USE;
    return move_to(card->made, NO_INSTANCE);
}
