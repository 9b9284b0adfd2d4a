#include "mps.h"

#include <stdlib.h>
#include <sys/file.h>

/* A living daemon holds a lock on its settings. A client may lower its percentage. */
bool mps_connect(struct mps_client *client) {
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/settings",
             getenv("CUDA_MPS_PIPE_DIRECTORY") ?: "/tmp/nvidia-mps");
    FILE *file = fopen(path, "re");
    bool is_served =
        file && flock(fileno(file), LOCK_SH | LOCK_NB) != 0 &&
        fscanf(file, "%40s %u %u", client->uuid, &client->memory_mib, &client->thread_percent) == 3;
    if (file)
        fclose(file);
    uint32_t own_percent = (uint32_t)atoi(getenv("CUDA_MPS_ACTIVE_THREAD_PERCENTAGE") ?: "");
    if (!is_served)
        *client = (struct mps_client){0};
    else if (own_percent && own_percent < client->thread_percent)
        client->thread_percent = own_percent;
    return is_served;
}
