/* How much of the time since the caller last asked each process has had the card. */
#include <unistd.h>

#include "clock.h"
#include "processes.h"

struct utilization_sample {
    unsigned pid;
    uint64_t microseconds;
    unsigned multiprocessors, memory, encoder, decoder;
};

/* Fills in the PID and percentage of each that has run. Returns how many. */
static unsigned sample(const struct card *card, struct timeline *last, bool take,
                       struct utilization_sample samples[MOST_RUNNERS]) {
    const struct slots *slots = &nvml_machine()->ledger.slots;
    struct timeline line;
    timeline_read(card->number, &line);
    unsigned count = 0;
    int fd = line.count ? slots_reopen(slots) : -1;
    for (const struct runner *runner = line.runners; runner < line.runners + line.count; runner++) {
        const struct runner *before = timeline_runner(last, runner);
        int64_t ran_ns = runner->ran_ns - (before ? before->ran_ns : 0);
        int64_t period_ns = last->now ? line.now - last->now : line.now - runner->started_at;
        unsigned pid = ran_ns > 0 ? record_of(slots, fd, runner->slot, card).pid : 0;
        int64_t percent = earlier(100, (100 * ran_ns + period_ns / 2) / later(1, period_ns));
        samples[count] =
            (struct utilization_sample){.pid = pid, .multiprocessors = (unsigned)percent};
        count += pid != 0;
    }
    if (fd >= 0)
        close(fd);
    if (take || !count)
        *last = line;
    return count;
}

EXPORT nvmlReturn_t nvmlDeviceGetUtilizationRates(nvmlDevice_t device, unsigned percent[2]) {
    static struct timeline last[MAX_GPUS];
    struct utilization_sample samples[MOST_RUNNERS];
    WITH_CARD(device, percent);
    unsigned total = 0;
    for (unsigned i = sample(card, &last[card->number], true, samples); i--;)
        total += samples[i].multiprocessors;
    percent[0] = (unsigned)smaller(total, 100);
    percent[1] = 0;
    return card->parent == PLAIN_CARD ? NVML_SUCCESS : NVML_ERROR_NOT_SUPPORTED;
}

EXPORT nvmlReturn_t nvmlDeviceGetProcessUtilization(nvmlDevice_t device,
                                                    struct utilization_sample *answer,
                                                    unsigned *count, uint64_t since) {
    static struct timeline last[MAX_GPUS];
    struct utilization_sample samples[MOST_RUNNERS];
    WITH_CARD(device, count);
    if (card->parent != PLAIN_CARD)
        return NVML_ERROR_NOT_SUPPORTED;
    bool has_room = answer && *count >= MOST_RUNNERS;
    *count = sample(card, &last[card->number], has_room, samples);
    if (!*count || !has_room) {
        *count = *count ? MOST_RUNNERS : 0;
        return *count ? NVML_ERROR_INSUFFICIENT_SIZE : NVML_ERROR_NOT_FOUND;
    }
    for (unsigned i = 0; i < *count; i++) {
        answer[i] = samples[i];
        answer[i].microseconds = (uint64_t)later((int64_t)since + 1, time(NULL) * 1000000);
    }
    return NVML_SUCCESS;
}
