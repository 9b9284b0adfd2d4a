/* Starting NVML, its system-wide answers, and finding devices. */
#include "session.h"

#include <stdlib.h>
#include <string.h>

static atomic_int sessions;

struct machine *nvml_machine(void) {
    return sessions > 0 ? follow_instances(machine_open()) : NULL;
}

EXPORT nvmlReturn_t nvmlInit_v2(void) {
    if (!machine_open())
        return NVML_ERROR_DRIVER_NOT_LOADED;
    sessions++;
    return NVML_SUCCESS;
}
ALSO_NAMED(nvmlInit, nvmlInit_v2);

EXPORT nvmlReturn_t nvmlInitWithFlags(unsigned flags) {
    (void)flags;
    return nvmlInit_v2();
}

EXPORT nvmlReturn_t nvmlShutdown(void) {
    if (!nvml_machine())
        return NVML_ERROR_UNINITIALIZED;
    sessions--;
    return NVML_SUCCESS;
}

EXPORT const char *nvmlErrorString(nvmlReturn_t error) {
    static const char *const texts[] = {
        [NVML_SUCCESS] = "Success",
        [NVML_ERROR_UNINITIALIZED] = "Uninitialized",
        [NVML_ERROR_INVALID_ARGUMENT] = "Invalid Argument",
        [NVML_ERROR_NOT_SUPPORTED] = "Not Supported",
        [NVML_ERROR_NO_PERMISSION] = "Insufficient Permissions",
        [NVML_ERROR_NOT_FOUND] = "Not Found",
        [NVML_ERROR_INSUFFICIENT_SIZE] = "Insufficient Size",
        [NVML_ERROR_DRIVER_NOT_LOADED] = "Driver Not Loaded",
        [NVML_ERROR_TIMEOUT] = "Timeout",
        [NVML_ERROR_FUNCTION_NOT_FOUND] = "Function Not Found",
        [NVML_ERROR_GPU_IS_LOST] = "GPU is lost",
        [NVML_ERROR_OPERATING_SYSTEM] = "GPU access blocked by the operating system",
        [NVML_ERROR_IN_USE] = "In use by another client",
        [NVML_ERROR_INSUFFICIENT_RESOURCES] = "Insufficient Resources",
        [NVML_ERROR_ARGUMENT_VERSION_MISMATCH] = "Argument version mismatch",
    };
    bool known = error >= 0 && error <= NVML_ERROR_ARGUMENT_VERSION_MISMATCH && texts[error];
    return known ? texts[error] : "Unknown Error";
}

nvmlReturn_t copy_text(char *buffer, unsigned capacity, const char *text) {
    if (!buffer)
        return NVML_ERROR_INVALID_ARGUMENT;
    if (strlen(text) >= capacity)
        return NVML_ERROR_INSUFFICIENT_SIZE;
    strcpy(buffer, text);
    return NVML_SUCCESS;
}

static const char *nvml_version(void) {
    bool is_new =
        machine_open() && machine_open()->state->driver_branch >= FIRST_DRIVER_WITH_LIMITS;
    if (cuda_version() < 12080)
        return "12.550.163.01";
    return is_new ? "13.615.00.00" : cuda_version() < 13000 ? "12.570.195.03" : "13.580.95.05";
}

EXPORT nvmlReturn_t nvmlSystemGetDriverVersion(char *text, unsigned capacity) {
    if (!nvml_machine())
        return NVML_ERROR_UNINITIALIZED;
    return injected_failure(NULL, __func__)
               ?: copy_text(text, capacity, nvml_version() + strlen("13."));
}

EXPORT nvmlReturn_t nvmlSystemGetNVMLVersion(char *text, unsigned capacity) {
    return copy_text(text, capacity, nvml_version());
}

EXPORT nvmlReturn_t nvmlSystemGetCudaDriverVersion_v2(int *version) {
    if (!version)
        return NVML_ERROR_INVALID_ARGUMENT;
    *version = cuda_version();
    return NVML_SUCCESS;
}
ALSO_NAMED(nvmlSystemGetCudaDriverVersion, nvmlSystemGetCudaDriverVersion_v2);

EXPORT nvmlReturn_t nvmlDeviceGetCount_v2(unsigned *count) {
    if (!nvml_machine())
        return NVML_ERROR_UNINITIALIZED;
    if (!count)
        return NVML_ERROR_INVALID_ARGUMENT;
    *count = 0;
    for (unsigned index = 0; index < nvml_machine()->card_count; index++)
        *count += !is_instance(&nvml_machine()->cards[index]);
    return injected_failure(NULL, __func__);
}
ALSO_NAMED(nvmlDeviceGetCount, nvmlDeviceGetCount_v2);

/* A handle is a card's address. */
nvmlReturn_t check_card(nvmlDevice_t device, const struct card **card, const char *call) {
    struct machine *machine = nvml_machine();
    if (!machine)
        return NVML_ERROR_UNINITIALIZED;
    for (*card = machine->cards; *card < machine->cards + machine->card_count; ++*card)
        if ((const void *)*card == device && !((*card)->made && !(*card)->made->stage))
            return injected_failure(*card, call);
    return NVML_ERROR_INVALID_ARGUMENT;
}

static nvmlReturn_t find_card(bool (*matches)(const struct card *, const char *), const char *name,
                              nvmlDevice_t *device) {
    struct machine *machine = nvml_machine();
    if (!machine)
        return NVML_ERROR_UNINITIALIZED;
    if (!name || !device)
        return NVML_ERROR_INVALID_ARGUMENT;
    for (unsigned index = 0; index < machine->card_count; index++)
        if (!machine->cards[index].is_absent && matches(&machine->cards[index], name)) {
            *device = (nvmlDevice_t)&machine->cards[index];
            return injected_failure(&machine->cards[index], "nvmlDeviceGetHandle");
        }
    return NVML_ERROR_NOT_FOUND;
}

nvmlReturn_t nvmlDeviceGetHandleByIndex_v2(unsigned index, nvmlDevice_t *device) {
    struct machine *machine = nvml_machine();
    if (!machine)
        return NVML_ERROR_UNINITIALIZED;
    if (!device || index >= machine->card_count || is_instance(&machine->cards[index]))
        return NVML_ERROR_INVALID_ARGUMENT;
    *device = (nvmlDevice_t)&machine->cards[index];
    return injected_failure(&machine->cards[index], __func__);
}
ALSO_NAMED(nvmlDeviceGetHandleByIndex, nvmlDeviceGetHandleByIndex_v2);

static bool has_uuid(const struct card *card, const char *uuid) {
    return strcmp(card->uuid_text, uuid) == 0;
}

EXPORT nvmlReturn_t nvmlDeviceGetHandleByUUID(const char *uuid, nvmlDevice_t *device) {
    return find_card(has_uuid, uuid, device);
}

static bool has_bus_id(const struct card *card, const char *bus_id) {
    const char *after_domain = strchr(bus_id, ':');
    return after_domain && strtoul(after_domain + 1, NULL, 16) == card->bus;
}

EXPORT nvmlReturn_t nvmlDeviceGetHandleByPciBusId_v2(const char *bus_id, nvmlDevice_t *device) {
    return find_card(has_bus_id, bus_id, device);
}
