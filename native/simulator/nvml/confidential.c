/* Confidential computing, which only Hopper has. Nothing is encrypted. */
#include "session.h"

enum { UNAVAILABLE = 0, PRODUCTION = 2 };

struct confidential_state {
    unsigned environment, is_on, has_dev_tools;
};

EXPORT nvmlReturn_t nvmlSystemGetConfComputeState(struct confidential_state *answer) {
    const struct machine *machine = nvml_machine();
    if (!machine || !answer)
        return machine ? NVML_ERROR_INVALID_ARGUMENT : NVML_ERROR_UNINITIALIZED;
    if (architecture_of(&machine->cards[0]) < HOPPER)
        return NVML_ERROR_NOT_SUPPORTED;
    uint32_t mode = machine->state->faults & (CC_ON | CC_DEVTOOLS);
    *answer = (struct confidential_state){mode ? PRODUCTION : UNAVAILABLE, mode != 0,
                                          (mode & CC_DEVTOOLS) != 0};
    return NVML_SUCCESS;
}
