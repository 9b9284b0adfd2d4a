/* No kernel runs, so the processes that have launched one since the caller last asked count as
 * sharing all of the card's time. */
#include <time.h>
#include <unistd.h>

#include "processes.h"

struct utilization_sample {
    unsigned pid;
    uint64_t microseconds;
    unsigned multiprocessors, memory, encoder, decoder;
};

typedef uint32_t launch_counts[USAGE_SLOTS][MAX_GPUS];

/* Their PIDs. With `take`, they count as seen. */
static unsigned find_busy(const struct card *card, launch_counts seen, bool take,
                          unsigned pids[USAGE_SLOTS]) {
    const struct machine *machine = nvml_machine();
    const struct slots *slots = &machine->ledger.slots;
    int fd = -1;
    unsigned count = 0;
    for (unsigned index = 0, end = slots_to_read(slots); index < end; index++) {
        uint32_t launches = machine->state->launches[index][card->number];
        if (launches == seen[index][card->number])
            continue;
        fd = fd < 0 ? slots_reopen(slots) : fd;
        pids[count] = record_of(slots, fd, index, card).pid;
        count += pids[count] != 0;
        if (take)
            seen[index][card->number] = launches;
    }
    if (fd >= 0)
        close(fd);
    return count;
}

EXPORT nvmlReturn_t nvmlDeviceGetUtilizationRates(nvmlDevice_t device, unsigned percent[2]) {
    static launch_counts seen;
    unsigned pids[USAGE_SLOTS];
    WITH_CARD(device, percent);
    percent[0] = find_busy(card, seen, true, pids) ? 100 : 0;
    percent[1] = 0;
    return card->parent == PLAIN_CARD ? NVML_SUCCESS : NVML_ERROR_NOT_SUPPORTED;
}

EXPORT nvmlReturn_t nvmlDeviceGetProcessUtilization(nvmlDevice_t device,
                                                    struct utilization_sample *samples,
                                                    unsigned *count, uint64_t since) {
    static launch_counts seen;
    unsigned pids[USAGE_SLOTS];
    struct timespec now;
    WITH_CARD(device, count);
    if (card->parent != PLAIN_CARD)
        return NVML_ERROR_NOT_SUPPORTED;
    unsigned capacity = samples ? *count : 0;
    *count = find_busy(card, seen, samples != NULL, pids);
    if (!*count || !samples) {
        *count = *count ? USAGE_SLOTS : 0;
        return *count ? NVML_ERROR_INSUFFICIENT_SIZE : NVML_ERROR_NOT_FOUND;
    }
    clock_gettime(CLOCK_REALTIME, &now);
    uint64_t microseconds = (uint64_t)now.tv_sec * 1000000 + (uint64_t)now.tv_nsec / 1000;
    for (unsigned i = 0; i < *count && i < capacity; i++)
        samples[i] =
            (struct utilization_sample){.pid = pids[i],
                                        .microseconds = microseconds > since ? microseconds : since,
                                        .multiprocessors = 100 / *count};
    return *count <= capacity ? NVML_SUCCESS : NVML_ERROR_INSUFFICIENT_SIZE;
}
