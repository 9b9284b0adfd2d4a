#include "core/slice.h"

#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "core/driver.h"
#include "core/folder.h"
#include "core/lifecycle.h"
#include "core/loader.h"
#include "ledger.h"
#include "sizes.h"
#include "uuid.h"

#define MAX_DEVICES 64

/* A Grant without a page keeps its sizes for life. */
static struct live_page fixed;
const struct live_page *_Atomic live_page = &fixed;

static struct grant_file grant;
static struct ledger ledger;

static pthread_mutex_t entering = PTHREAD_MUTEX_INITIALIZER;
static atomic_bool opened, readable, joined;

/* For each CUDA ordinal, its GPU plus one; 0 until it has been looked up. */
static _Atomic unsigned char gpu_of_ordinal[MAX_DEVICES];

static void complain_once(const char *what, const char *why) {
    static atomic_flag complained = ATOMIC_FLAG_INIT;
    if (!atomic_flag_test_and_set(&complained))
        dprintf(STDERR_FILENO, "aliquot: GPU calls are refused: %s: %s\n", what, why);
}

static void before_fork(void) {
    pthread_mutex_lock(&entering);
}

static void after_fork_in_parent(void) {
    pthread_mutex_unlock(&entering);
}

/* The slot and what it holds stay with the parent. */
static void after_fork_in_child(void) {
    joined = false;
    ledger.own = NULL;
    on_fork_in_child();
    pthread_mutex_unlock(&entering);
}

static const char *open_live_page(const char *path) {
    if (grant.gpu_count && grant.gpus[0].flags & GRANT_LIVE) {
        void *page = &fixed;
        const char *problem = map_versioned_file(path, LIVE_MAGIC, sizeof fixed, false, &page);
        live_page = page;
        return problem;
    }
    for (unsigned gpu = 0; gpu < grant.gpu_count; gpu++) {
        uint32_t percent = grant.gpus[gpu].compute_percent;
        fixed.gpus[gpu].memory_mib = grant.gpus[gpu].memory_mib;
        fixed.gpus[gpu].compute_percent = percent;
        fixed.gpus[gpu].weight = percent < 100 ? percent * WHOLE_CARD / 100 : 0;
        fixed.takes_turns |= fixed.gpus[gpu].weight != 0;
    }
    return NULL;
}

static void open_files(const char *self) {
    char path[PATH_MAX];
    locate(path, self, GRANT_PATH);
    const char *problem = read_grant(path, &grant);
    if (!problem) {
        locate(path, self, LIVE_PATH);
        problem = open_live_page(path);
    }
    if (!problem) {
        locate(path, self, USAGE_PATH);
        problem = slots_open(&ledger.slots, path);
    }
    if (!problem) {
        static char folder[PATH_MAX];
        locate(folder, self, "");
        locate(path, self, "/time");
        problem = on_open(folder, &grant);
    }
    if (problem) {
        complain_once(path, problem);
        return;
    }
    /* Without this one the estimates stand uncorrected, which is no reason to refuse. */
    void *measured = NULL;
    locate(path, self, MEASURED_PATH);
    map_versioned_file(path, MEASURED_MAGIC, sizeof *ledger.measured, false, &measured);
    ledger.measured = measured;
    readable = true;
}

static void open_once(void) {
    static atomic_flag watching_forks = ATOMIC_FLAG_INIT;
    if (opened)
        return;
    if (!atomic_flag_test_and_set(&watching_forks))
        __register_atfork(before_fork, after_fork_in_parent, after_fork_in_child, NULL);
    const char *self = own_path();
    pthread_mutex_lock(&entering);
    if (!opened)
        open_files(self);
    opened = true;
    pthread_mutex_unlock(&entering);
}

bool slice_gpu_by_uuid(const char *uuid_text, unsigned *gpu) {
    open_once();
    *gpu = NO_GPU;
    for (unsigned index = 0; readable && index < grant.gpu_count; index++) {
        char granted[UUID_TEXT_SIZE];
        uuid_to_text(&grant.gpus[index].uuid, granted);
        /* A MIG instance's begins with MIG in place of GPU. */
        const char *digits = strchr(uuid_text, '-');
        if (digits && strcmp(digits, strchr(granted, '-')) == 0)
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
    pthread_mutex_lock(&entering);
    if (!joined)
        joined = on_join() && (ledger.own = slots_join(&ledger.slots, (uint32_t)getpid()));
    pthread_mutex_unlock(&entering);
    if (!joined)
        complain_once(ledger.slots.path,
                      "no place could be had in it (it holds 1024 GPU processes)");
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

const struct live_gpu *slice_live(unsigned gpu) {
    return &live_page->gpus[gpu];
}

CUresult slice_enter_current(CUcontext *context, unsigned *gpu) {
    CUdevice device;
    CUresult result = CALL_CUDA(cuCtxGetDevice, &device);
    if (result == CUDA_SUCCESS)
        result = CALL_CUDA(cuCtxGetCurrent, context);
    return result == CUDA_SUCCESS ? slice_enter(device, gpu) : result;
}

bool slice_enter_if_granted(CUdevice device, unsigned *gpu) {
    return slice_gpu_of_device(device, gpu) == CUDA_SUCCESS && *gpu != NO_GPU &&
           slice_enter(device, gpu) == CUDA_SUCCESS;
}

struct ledger *slice_ledger(void) {
    return &ledger;
}

unsigned slice_gpu_count(void) {
    return joined ? grant.gpu_count : 0;
}
