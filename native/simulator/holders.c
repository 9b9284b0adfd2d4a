#include "holders.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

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

bool is_holder(uint32_t pid, const struct usage_slot *holder) {
    char path[64];
    struct stat space;
    snprintf(path, sizeof path, "/proc/%u/ns/pid", pid);
    return pid && stat(path, &space) == 0 && space.st_ino == holder->pid_namespace &&
           innermost_pid(pid) == holder->pid;
}
