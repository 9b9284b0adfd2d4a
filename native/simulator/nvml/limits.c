#include <unistd.h>

#include "cgroup_limits.h"
#include "session.h"

#define NO_LIMIT UINT64_MAX

struct memory_limits {
    const char *folder;
    uint64_t soft_bytes, hard_bytes;
    uint64_t used_bytes; /* only when they are read */
};

static nvmlReturn_t check(const struct card *card, const char *folder, struct cgroup_id *cgroup) {
    if (nvml_machine()->state->driver_branch < FIRST_DRIVER_WITH_LIMITS)
        return NVML_ERROR_FUNCTION_NOT_FOUND;
    if (card->parent != PLAIN_CARD)
        return NVML_ERROR_NOT_SUPPORTED;
    return cgroup_at(folder, cgroup) ? NVML_SUCCESS : NVML_ERROR_OPERATING_SYSTEM;
}

EXPORT nvmlReturn_t nvmlDeviceSetMemoryLimits_v1(nvmlDevice_t device,
                                                 const struct memory_limits *wanted) {
    WITH_CARD(device, wanted && wanted->folder);
    struct cgroup_id cgroup;
    nvmlReturn_t result = check(card, wanted->folder, &cgroup);
    if (result != NVML_SUCCESS || geteuid() != 0)
        return result != NVML_SUCCESS ? result : NVML_ERROR_NO_PERMISSION;
    if (wanted->soft_bytes > wanted->hard_bytes ||
        (wanted->hard_bytes > card->total_mib * MIB && wanted->hard_bytes != NO_LIMIT))
        return NVML_ERROR_INVALID_ARGUMENT;
    struct machine_state *state = nvml_machine()->state;
    struct driver_limit *known = limit_on(card, cgroup);
    *(known ?: &state->limits[state->limits_set % LIMITS_KEPT]) =
        (struct driver_limit){cgroup, card->number, wanted->soft_bytes, wanted->hard_bytes};
    state->limits_set += !known;
    return NVML_SUCCESS;
}

EXPORT nvmlReturn_t nvmlDeviceGetMemoryLimits_v1(nvmlDevice_t device,
                                                 struct memory_limits *answer) {
    WITH_CARD(device, answer && answer->folder);
    struct cgroup_id cgroup;
    nvmlReturn_t result = check(card, answer->folder, &cgroup);
    const struct driver_limit *limit = result == NVML_SUCCESS ? limit_on(card, cgroup) : NULL;
    if (!limit)
        return result != NVML_SUCCESS ? result : NVML_ERROR_NOT_FOUND;
    *answer = (struct memory_limits){answer->folder, limit->soft_bytes, limit->hard_bytes,
                                     cgroup_used_mib(card, cgroup) * MIB};
    return NVML_SUCCESS;
}
