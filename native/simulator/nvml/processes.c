/* Who holds memory. Like newer drivers, this gives PIDs in the caller's namespace and hides
 * processes that have none there. */
#include "processes.h"

#include <dirent.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "sizes.h"

#define NO_MIG_INSTANCE UINT32_MAX

static uint32_t innermost_pid(uint32_t pid) {
    char path[64], line[256];
    snprintf(path, sizeof path, "/proc/%u/status", pid);
    FILE *status = fopen(path, "re");
    uint32_t innermost = 0;
    while (status && fgets(line, sizeof line, status))
        if (strncmp(line, "NSpid:\t", strlen("NSpid:\t")) == 0)
            innermost = (uint32_t)strtoul(strrchr(line, '\t'), NULL, 10);
    if (status)
        fclose(status);
    return innermost;
}

static uint32_t visible_pid(const struct usage_slot *holder) {
    if (!holder->pid || holder->pid_namespace == own_pid_namespace())
        return holder->pid;
    uint32_t found = 0;
    DIR *proc = opendir("/proc");
    for (struct dirent *entry; proc && !found && (entry = readdir(proc));) {
        char path[64];
        struct stat space;
        uint32_t pid = (uint32_t)strtoul(entry->d_name, NULL, 10);
        snprintf(path, sizeof path, "/proc/%u/ns/pid", pid);
        if (pid && stat(path, &space) == 0 && space.st_ino == holder->pid_namespace &&
            innermost_pid(pid) == holder->pid)
            found = pid;
    }
    if (proc)
        closedir(proc);
    return found;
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

/* Its PID is 0 if the slot's process is dead, hidden, or not on this card. */
static struct process_record record_of(const struct slots *slots, int fd, unsigned index,
                                       const struct card *card) {
    const struct usage_slot *slot = &slots->file->slots[index];
    if (!slot->accounts[card->number].tallies[TALLY_CONTEXT] || !slot_is_alive(fd, index))
        return (struct process_record){0};
    return (struct process_record){visible_pid(slot),
                                   process_mib(slots, fd, slot, card->number) * MIB,
                                   is_instance(card) ? card->number : NO_MIG_INSTANCE,
                                   is_instance(card) ? 0 : NO_MIG_INSTANCE};
}

nvmlReturn_t list_processes(nvmlDevice_t device, unsigned *count, void *records,
                            size_t record_size) {
    WITH_CARD(device, count && (records || !*count));
    if (is_off_limits(card))
        return NVML_ERROR_NO_PERMISSION;
    const struct slots *slots = &nvml_machine()->ledger.slots;
    int fd = slots_reopen(slots);
    unsigned capacity = *count;
    *count = 0;
    FOR_EACH_PART (part, nvml_machine(), card)
        for (unsigned index = 0, end = slots_to_read(slots); index < end; index++) {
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
    return list_processes(device, count, records, offsetof(struct process_record, gpu_instance));
}

EXPORT nvmlReturn_t nvmlDeviceGetComputeRunningProcesses_v3(nvmlDevice_t device, unsigned *count,
                                                            void *records) {
    return list_processes(device, count, records, sizeof(struct process_record));
}
ALSO_NAMED(nvmlDeviceGetComputeRunningProcesses_v2, nvmlDeviceGetComputeRunningProcesses_v3);

nvmlReturn_t list_no_processes(nvmlDevice_t device, unsigned *count) {
    WITH_CARD(device, count);
    *count = 0;
    return NVML_SUCCESS;
}
ALSO_NAMED(nvmlDeviceGetGraphicsRunningProcesses, list_no_processes);
ALSO_NAMED(nvmlDeviceGetGraphicsRunningProcesses_v2, list_no_processes);
ALSO_NAMED(nvmlDeviceGetGraphicsRunningProcesses_v3, list_no_processes);
ALSO_NAMED(nvmlDeviceGetMPSComputeRunningProcesses, list_no_processes);
ALSO_NAMED(nvmlDeviceGetMPSComputeRunningProcesses_v2, list_no_processes);
ALSO_NAMED(nvmlDeviceGetMPSComputeRunningProcesses_v3, list_no_processes);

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
