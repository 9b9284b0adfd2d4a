/* Event sets, which deliver the Xids that are raised after a card was registered. */
#include <stdlib.h>
#include <time.h>

#include "session.h"

#define XID_EVENTS UINT64_C(8)
#define PAUSE_MS 10u

struct event_set {
    uint32_t delivered;
    const struct card *cards[MAX_GPUS]; /* by number */
};

struct event {
    nvmlDevice_t device;
    uint64_t type, data;
    unsigned gpu_instance, compute_instance;
};

EXPORT nvmlReturn_t nvmlEventSetCreate(struct event_set **set) {
    if (!nvml_machine())
        return NVML_ERROR_UNINITIALIZED;
    if (!set || !(*set = calloc(1, sizeof **set)))
        return NVML_ERROR_INVALID_ARGUMENT;
    (*set)->delivered = nvml_machine()->state->xids_raised;
    return NVML_SUCCESS;
}

EXPORT nvmlReturn_t nvmlEventSetFree(struct event_set *set) {
    free(set);
    return NVML_SUCCESS;
}

EXPORT nvmlReturn_t nvmlDeviceRegisterEvents(nvmlDevice_t device, uint64_t types,
                                             struct event_set *set) {
    WITH_CARD(device, set);
    if (types & ~XID_EVENTS || is_instance(card))
        return NVML_ERROR_NOT_SUPPORTED;
    set->cards[card->number] = types ? card : NULL;
    return NVML_SUCCESS;
}

static bool next_event(struct event_set *set, struct event *event) {
    const struct machine_state *state = nvml_machine()->state;
    while (set->delivered != state->xids_raised) {
        unsigned at = set->delivered++ % XIDS_KEPT;
        const struct card *card = set->cards[state->xids[at].gpu % MAX_GPUS];
        *event = (struct event){(nvmlDevice_t)card, XID_EVENTS, state->xids[at].code, UINT32_MAX,
                                UINT32_MAX};
        if (card)
            return true;
    }
    return false;
}

EXPORT nvmlReturn_t nvmlEventSetWait_v2(struct event_set *set, struct event *event,
                                        unsigned timeout_ms) {
    if (!set || !event || !nvml_machine())
        return nvml_machine() ? NVML_ERROR_INVALID_ARGUMENT : NVML_ERROR_UNINITIALIZED;
    for (unsigned waited_ms = 0; !next_event(set, event); waited_ms += PAUSE_MS) {
        if (waited_ms >= timeout_ms)
            return NVML_ERROR_TIMEOUT;
        nanosleep(&(struct timespec){.tv_nsec = PAUSE_MS * 1000000L}, NULL);
    }
    return NVML_SUCCESS;
}
