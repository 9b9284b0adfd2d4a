#include "slice.h"

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "driver.h"
#include "ledger.h"
#include "sizes.h"
#include "tracking.h"
#include "uuid.h"

#define CONTAINER_FOLDER "/.aliquot"
#define GRANT_PATH "/grant/current"
#define USAGE_PATH "/usage"
#define MAX_DEVICES 64

static struct grant_file grant;
static struct ledger ledger;
static pthread_once_t opening = PTHREAD_ONCE_INIT;
static atomic_bool readable;

static pthread_mutex_t joining = PTHREAD_MUTEX_INITIALIZER;
static atomic_bool joined;

/* For each CUDA ordinal, its GPU plus one; 0 until it has been looked up. */
static _Atomic unsigned char gpu_of_ordinal[MAX_DEVICES];

static void complain_once(const char *what, const char *why) {
    static atomic_flag complained = ATOMIC_FLAG_INIT;
    if (!atomic_flag_test_and_set(&complained))
        dprintf(STDERR_FILENO, "aliquot: GPU calls are refused: %s: %s\n", what, why);
}

/* In a container the folder is fixed. Under `aliquot run` it is the one we were loaded from, so
 * a process that has the limiter has its limits too, whatever became of its environment. */
static void locate(char path[PATH_MAX], const char *file) {
    Dl_info self;
    const char *slash = NULL;
    if (access(CONTAINER_FOLDER, F_OK) != 0 && dladdr(&grant, &self))
        slash = strrchr(self.dli_fname, '/');
    if (slash)
        snprintf(path, PATH_MAX, "%.*s%s", (int)(slash - self.dli_fname), self.dli_fname, file);
    else
        snprintf(path, PATH_MAX, CONTAINER_FOLDER "%s", file);
}

static const char *read_grant(const char *path) {
    int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (fd < 0)
        return strerror(errno);
    ssize_t size = pread(fd, &grant, sizeof grant, 0);
    close(fd);
    const size_t head = offsetof(struct grant_file, gpus);
    if (size < (ssize_t)head || memcmp(grant.magic, GRANT_MAGIC, sizeof grant.magic) != 0)
        return "it is not a Grant";
    if (grant.version != GRANT_VERSION)
        return "its version is unknown";
    if (grant.gpu_count > ((size_t)size - head) / sizeof(struct grant_gpu))
        return "it is cut short";
    return NULL;
}

static void before_fork(void) {
    pthread_mutex_lock(&joining);
}

static void after_fork_in_parent(void) {
    pthread_mutex_unlock(&joining);
}

/* The slot and what it holds stay with the parent. */
static void after_fork_in_child(void) {
    joined = false;
    ledger.own = NULL;
    tracking_stop();
    pthread_mutex_unlock(&joining);
}

static void open_files(void) {
    char path[PATH_MAX];
    locate(path, GRANT_PATH);
    const char *problem = read_grant(path);
    if (!problem) {
        locate(path, USAGE_PATH);
        problem = ledger_open(&ledger, path);
    }
    if (problem) {
        complain_once(path, problem);
        return;
    }
    pthread_atfork(before_fork, after_fork_in_parent, after_fork_in_child);
    readable = true;
}

bool slice_gpu_by_uuid(const char *uuid_text, unsigned *gpu) {
    pthread_once(&opening, open_files);
    *gpu = NO_GPU;
    for (unsigned index = 0; readable && index < grant.gpu_count; index++) {
        char granted[UUID_TEXT_SIZE];
        uuid_to_text(&grant.gpus[index].uuid, granted);
        if (strcmp(uuid_text, granted) == 0)
            *gpu = index;
    }
    return readable;
}

static CUresult look_up_device(CUdevice device, unsigned *gpu) {
    CUuuid uuid;
    CUresult result = driver_function(ENTRY_cuDeviceGetUuid_v2)
                          ? CALL_CUDA(cuDeviceGetUuid_v2, &uuid, device)
                          : CALL_CUDA(cuDeviceGetUuid, &uuid, device);
    if (result != CUDA_SUCCESS)
        return result;
    char text[UUID_TEXT_SIZE];
    uuid_to_text(&uuid, text);
    return slice_gpu_by_uuid(text, gpu) ? CUDA_SUCCESS : CUDA_ERROR_NOT_PERMITTED;
}

CUresult slice_gpu_of_device(CUdevice device, unsigned *gpu) {
    bool cacheable = device >= 0 && device < MAX_DEVICES;
    unsigned known = cacheable ? gpu_of_ordinal[device] : 0;
    if (known) {
        *gpu = known - 1;
        return CUDA_SUCCESS;
    }
    CUresult result = look_up_device(device, gpu);
    if (result == CUDA_SUCCESS && cacheable)
        gpu_of_ordinal[device] = (unsigned char)(*gpu + 1);
    return result;
}

static bool join(void) {
    pthread_mutex_lock(&joining);
    if (!joined)
        joined = tracking_start() && ledger_join(&ledger, (uint32_t)getpid());
    pthread_mutex_unlock(&joining);
    if (!joined)
        complain_once(ledger.path, "no place could be had in it (it holds 1024 GPU processes)");
    return joined;
}

CUresult slice_enter(CUdevice device, unsigned *gpu) {
    CUresult result = slice_gpu_of_device(device, gpu);
    if (result != CUDA_SUCCESS)
        return result;
    if (*gpu == NO_GPU) {
        complain_once("the device is not in this slice", "use the GPU that was granted");
        return CUDA_ERROR_NOT_PERMITTED;
    }
    return joined || join() ? CUDA_SUCCESS : CUDA_ERROR_NOT_PERMITTED;
}

const struct grant_gpu *slice_limits(unsigned gpu) {
    return &grant.gpus[gpu];
}

uint64_t slice_used_bytes(unsigned gpu) {
    return ledger_used_mib(&ledger, gpu) * MIB;
}

bool slice_try_reserve(unsigned gpu, uint32_t mib) {
    return ledger_try_reserve(&ledger, gpu, mib, grant.gpus[gpu].memory_mib);
}

bool slice_reserve(unsigned gpu, uint32_t mib) {
    return ledger_reserve(&ledger, gpu, mib, grant.gpus[gpu].memory_mib);
}

void slice_settle(unsigned gpu, uint32_t reserved_mib, uint32_t kept_mib) {
    ledger_settle(&ledger, gpu, reserved_mib, kept_mib);
}

void slice_release(unsigned gpu, uint32_t mib) {
    ledger_release(&ledger, gpu, mib);
}
