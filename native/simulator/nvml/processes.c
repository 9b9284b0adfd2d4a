/* Who holds memory. Like newer drivers, this gives PIDs in the caller's namespace and hides
 * processes that have none there. */
#include "processes.h"

#include <dirent.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "holders.h"
#include "sizes.h"

#define NO_MIG_INSTANCE UINT32_MAX

static uint32_t search_for(const struct usage_slot *holder) {
    uint32_t found = 0;
    DIR *proc = opendir("/proc");
    for (struct dirent *entry; proc && !found && (entry = readdir(proc));) {
        uint32_t pid = (uint32_t)strtoul(entry->d_name, NULL, 10);
        found = is_holder(pid, holder) ? pid : 0;
    }
    if (proc)
        closedir(proc);
    return found;
}

/* A real driver knows this at once, so the answer is kept until the slot's epoch changes. */
static uint32_t visible_pid(const struct usage_slot *holder, unsigned index) {
    static _Atomic uint64_t epoch_and_pid[USAGE_SLOTS];
    uint64_t epoch = holder->accounts[0].stamp & STAMP_EPOCH, known = epoch_and_pid[index];
    if (known >> 32 == epoch && (uint32_t)known)
        return (uint32_t)known;
    bool is_ours = !holder->pid || holder->pid_namespace == own_pid_namespace();
    uint32_t pid = is_ours ? holder->pid : search_for(holder);
    epoch_and_pid[index] = epoch << 32 | pid;
    return pid;
}

/* Memory that a process has shared has a slot of its own, under the same PID. */
static uint64_t process_mib(const struct slots *slots, int fd, const struct usage_slot *process,
                            unsigned gpu) {
    uint64_t mib = 0;
    for (unsigned index = 0, end = slots_to_read(slots); index < end; index++) {
        const struct usage_slot *slot = &slots->file->slots[index];
        if (slot->pid == process->pid && slot->pid_namespace == process->pid_namespace &&
            (slot == process || slot_is_alive(fd, index)))
            mib += (uint32_t)slot->accounts[gpu].charge;
    }
    return mib;
}

struct process_record record_of(const struct slots *slots, int fd, unsigned index,
                                const struct card *card) {
    const struct usage_slot *slot = &slots->file->slots[index];
    if (!slot->accounts[card->number].tallies[TALLY_CONTEXT] || !slot_is_alive(fd, index))
        return (struct process_record){0};
    uint32_t faults = nvml_machine()->state->faults;
    return (struct process_record){
        faults & HIDDEN_PROCESSES ? 0 : visible_pid(slot, index),
        faults & HIDDEN_FIGURES ? UINT64_MAX : process_mib(slots, fd, slot, card->number) * MIB,
        is_instance(card) ? card->number : NO_MIG_INSTANCE,
        is_instance(card) ? 0 : NO_MIG_INSTANCE};
}

nvmlReturn_t list_processes(nvmlDevice_t device, enum listing listing, unsigned *count,
                            void *records, size_t record_size) {
    WITH_CARD(device, count && (records || !*count));
    if (is_off_limits(card))
        return NVML_ERROR_NO_PERMISSION;
    const struct slots *slots = &nvml_machine()->ledger.slots;
    int fd = slots_reopen(slots);
    unsigned capacity = *count;
    *count = 0;
    FOR_EACH_PART (part, nvml_machine(), card)
        for (unsigned index = 0, end = slots_to_read(slots); index < end; index++) {
            if (nvml_machine()->state->is_mps_client[index] != (listing == MPS_CLIENTS))
                continue;
            struct process_record record = record_of(slots, fd, index, part);
            if (record.pid && *count < capacity)
                memcpy((char *)records + *count * record_size, &record,
                       smaller(record_size, sizeof record));
            *count += record.pid != 0;
        }
    close(fd);
    return *count <= capacity ? NVML_SUCCESS : NVML_ERROR_INSUFFICIENT_SIZE;
}

EXPORT nvmlReturn_t nvmlDeviceGetComputeRunningProcesses(nvmlDevice_t device, unsigned *count,
                                                         void *records) {
    return list_processes(device, WITH_CONTEXTS, count, records,
                          offsetof(struct process_record, gpu_instance));
}

EXPORT nvmlReturn_t nvmlDeviceGetComputeRunningProcesses_v3(nvmlDevice_t device, unsigned *count,
                                                            void *records) {
    WITH_CARD(device, count);
    return list_processes(device, WITH_CONTEXTS, count, records, sizeof(struct process_record));
}
ALSO_NAMED(nvmlDeviceGetComputeRunningProcesses_v2, nvmlDeviceGetComputeRunningProcesses_v3);

EXPORT nvmlReturn_t nvmlDeviceGetMPSComputeRunningProcesses(nvmlDevice_t device, unsigned *count,
                                                            void *records) {
    return list_processes(device, MPS_CLIENTS, count, records,
                          offsetof(struct process_record, gpu_instance));
}

EXPORT nvmlReturn_t nvmlDeviceGetMPSComputeRunningProcesses_v3(nvmlDevice_t device, unsigned *count,
                                                               void *records) {
    WITH_CARD(device, count);
    return list_processes(device, MPS_CLIENTS, count, records, sizeof(struct process_record));
}
ALSO_NAMED(nvmlDeviceGetMPSComputeRunningProcesses_v2, nvmlDeviceGetMPSComputeRunningProcesses_v3);

nvmlReturn_t nvmlDeviceGetGraphicsRunningProcesses(nvmlDevice_t device, unsigned *count) {
    WITH_CARD(device, count);
    *count = 0;
    return NVML_SUCCESS;
}
ALSO_NAMED(nvmlDeviceGetGraphicsRunningProcesses_v2, nvmlDeviceGetGraphicsRunningProcesses);
ALSO_NAMED(nvmlDeviceGetGraphicsRunningProcesses_v3, nvmlDeviceGetGraphicsRunningProcesses);

EXPORT nvmlReturn_t nvmlSystemGetProcessName(unsigned pid, char *name, unsigned capacity) {
    if (!name || !capacity)
        return NVML_ERROR_INVALID_ARGUMENT;
    char path[64];
    snprintf(path, sizeof path, "/proc/%u/cmdline", pid);
    FILE *command = fopen(path, "re");
    if (!command)
        return NVML_ERROR_NOT_FOUND;
    name[fread(name, 1, capacity - 1, command)] = '\0';
    fclose(command);
    return NVML_SUCCESS;
}
