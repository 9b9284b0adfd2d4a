/* Event sets. A simulated card raises no event, so every wait runs to its time-out. */
#include <stdlib.h>
#include <time.h>

#include "session.h"

EXPORT nvmlReturn_t nvmlEventSetCreate(void **set) {
    if (!nvml_machine())
        return NVML_ERROR_UNINITIALIZED;
    return set && (*set = malloc(1)) ? NVML_SUCCESS : NVML_ERROR_INVALID_ARGUMENT;
}

EXPORT nvmlReturn_t nvmlEventSetFree(void *set) {
    free(set);
    return NVML_SUCCESS;
}

EXPORT nvmlReturn_t nvmlDeviceRegisterEvents(nvmlDevice_t device, uint64_t types, void *set) {
    WITH_CARD(device, set);
    return types ? NVML_ERROR_NOT_SUPPORTED : NVML_SUCCESS;
}

EXPORT nvmlReturn_t nvmlEventSetWait_v2(void *set, void *event, unsigned timeout_ms) {
    if (!set || !event)
        return NVML_ERROR_INVALID_ARGUMENT;
    nanosleep(&(struct timespec){timeout_ms / 1000, timeout_ms % 1000 * 1000000L}, NULL);
    return NVML_ERROR_TIMEOUT;
}
