/* Times driver calls, and prints for each its name and the nanoseconds of its fastest batch. */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "cuda_api.h"
#include "nvml_api.h"
#include "sizes.h"

CUresult cuInit(unsigned flags);
CUresult cuCtxSynchronize(void);
nvmlReturn_t nvmlInit_v2(void);
nvmlReturn_t nvmlDeviceGetHandleByIndex_v2(unsigned index, nvmlDevice_t *device);

#define BATCHES 15

static double now_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec * 1e9 + (double)now.tv_nsec;
}

#define MEASURE(name, repeats, failed)                                                             \
    do {                                                                                           \
        double best = 1e18;                                                                        \
        for (int batch = 0; batch < BATCHES; batch++) {                                            \
            double start = now_ns();                                                               \
            for (int i = 0; i < (repeats); i++)                                                    \
                if (failed)                                                                        \
                    exit(fprintf(stderr, "%s failed\n", name) != 0);                               \
            double each = (now_ns() - start) / (repeats);                                          \
            best = each < best ? each : best;                                                      \
        }                                                                                          \
        printf("%s\t%.1f\n", name, best);                                                          \
    } while (0)

int main(void) {
    CUcontext context, second;
    CUdeviceptr at;
    nvmlDevice_t card;
    nvmlMemory_t memory;
    size_t pitch, bytes, total;
    void *found, *library = dlopen("libcuda.so.1", RTLD_LAZY);
    if (cuInit(0) || cuCtxCreate_v2(&context, 0, 0) || cuMemAlloc_v2(&at, 512) || nvmlInit_v2() ||
        nvmlDeviceGetHandleByIndex_v2(0, &card))
        return 1;

    MEASURE("a call that is not wrapped", 50000, cuCtxSynchronize());
    MEASURE("allocate and free 4 MiB", 20000, cuMemAlloc_v2(&at, 4 * MIB) || cuMemFree_v2(at));
    MEASURE("allocate and free 512 bytes", 20000, cuMemAlloc_v2(&at, 512) || cuMemFree_v2(at));
    MEASURE("allocate and free, pitched", 20000,
            cuMemAllocPitch_v2(&at, &pitch, 4000, 1000, 4) || cuMemFree_v2(at));
    MEASURE("allocate and free, managed", 1000,
            cuMemAllocManaged(&at, 4 * MIB, 1) || cuMemFree_v2(at));
    MEASURE("create and destroy a context", 100,
            cuCtxCreate_v2(&second, 0, 0) || cuCtxDestroy_v2(second));
    MEASURE("cuDeviceTotalMem", 50000, cuDeviceTotalMem_v2(&total, 0));
    MEASURE("cuMemGetInfo", 2000, cuMemGetInfo_v2(&bytes, &total));
    MEASURE("nvmlDeviceGetMemoryInfo", 2000, nvmlDeviceGetMemoryInfo(card, &memory));
    MEASURE("dlsym", 5000, !dlsym(library, "cuMemAlloc_v2"));
    MEASURE("cuGetProcAddress", 5000, cuGetProcAddress_v2("cuMemAlloc", &found, 13000, 0, NULL));
    for (int i = 0; i < 10000; i++)
        if (cuMemAlloc_v2(&at, 2 * MIB))
            return 1;
    MEASURE("allocate and free 4 MiB, with 10,000 live", 20000,
            cuMemAlloc_v2(&at, 4 * MIB) || cuMemFree_v2(at));
    return 0;
}
