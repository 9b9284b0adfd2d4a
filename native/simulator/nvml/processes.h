#pragma once

#include "session.h"

struct process_record {
    unsigned pid;
    uint64_t used_bytes;
    unsigned gpu_instance, compute_instance;
};

/* Its PID is 0 if the slot's process is dead, hidden, or not on this card. */
struct process_record record_of(const struct slots *slots, int fd, unsigned index,
                                const struct card *card);

enum listing { WITH_CONTEXTS, MPS_CLIENTS };

/* Every version of the list has records that begin like `struct process_record`. */
nvmlReturn_t list_processes(nvmlDevice_t device, enum listing listing, unsigned *count,
                            void *records, size_t record_size);
EXPORT nvmlReturn_t nvmlDeviceGetGraphicsRunningProcesses(nvmlDevice_t device, unsigned *count);

EXPORT nvmlReturn_t nvmlSystemGetProcessName(unsigned pid, char *name, unsigned capacity);
