/* GPU instances and compute instances. The handle of either is its MIG device's own. */
#pragma once

#include "session.h"

struct placement {
    unsigned start, size;
};

static inline const struct mig_profile *made_profile(const struct card *instance) {
    return &nvml_machine()->state->mig_profiles[instance->parent][instance->made->profile];
}

/* Unlike FOR_EACH_PART, also those that lack their compute instance. */
#define FOR_EACH_GPU_INSTANCE(part, card)                                                          \
    for (const struct card *part = nvml_machine()->cards;                                          \
         part < nvml_machine()->cards + nvml_machine()->card_count; part++)                        \
        if (part->parent == (int)(card)->number && (!part->made || part->made->stage))

/* NVML's number for the profile of a compute instance that takes all of `instance`. */
unsigned compute_profile_of(const struct card *instance);
