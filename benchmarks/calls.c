/* Times driver calls, and prints for each its name and the nanoseconds of its fastest batch.
 *
 *     calls compared | others | context
 */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "cuda_api.h"
#include "nvml_api.h"
#include "sizes.h"

CUresult cuInit(unsigned flags);
nvmlReturn_t nvmlInit_v2(void);
nvmlReturn_t nvmlDeviceGetHandleByIndex_v2(unsigned index, nvmlDevice_t *device);

#define BATCHES 5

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

static int start(void) {
    CUcontext context;
    return cuInit(0) || cuDevicePrimaryCtxRetain(&context, 0) || cuCtxPushCurrent_v2(context);
}

/* Starts when its standard input ends, so that many can start at once. */
static int time_first_context(void) {
    puts("ready");
    fflush(stdout);
    getchar();
    double began = now_ns();
    return start() || printf("%.0f\n", now_ns() - began) < 0;
}

static int time_compared(void) {
    CUdeviceptr at;
    CUmodule module;
    CUfunction kernel;
    if (cuModuleLoadData(&module, "") || cuModuleGetFunction(&kernel, module, "spin"))
        return 1;
    MEASURE("a kernel launch", 100000, cuLaunchKernel(kernel, 1, 1, 1, 1, 1, 1, 0, 0, NULL, NULL));
    MEASURE("an allocation and its free", 5000, cuMemAlloc_v2(&at, 4 * MIB) || cuMemFree_v2(at));
    for (int i = 0; i < 10000; i++)
        if (cuMemAlloc_v2(&at, 2 * MIB))
            return 1;
    MEASURE("the same with 10,000 live allocations", 1000,
            cuMemAlloc_v2(&at, 4 * MIB) || cuMemFree_v2(at));
    return 0;
}

static int time_others(void) {
    CUcontext second;
    CUdeviceptr at;
    CUmemHandle handle;
    CUarray array;
    nvmlDevice_t card;
    nvmlMemory_t memory;
    size_t pitch, bytes, total;
    const CUmemAllocationProp physical = {
        .head = {CU_ALLOCATION_PINNED, 0, {CU_LOCATION_DEVICE, 0}}};
    const CUarray2D shape = {1024, 1024, 0x20, 1};
    void *found, *library = dlopen("libcuda.so.1", RTLD_LAZY);
    if (cuMemAlloc_v2(&at, 512) || nvmlInit_v2() || nvmlDeviceGetHandleByIndex_v2(0, &card))
        return 1;
    MEASURE("allocate and free 512 bytes", 20000, cuMemAlloc_v2(&at, 512) || cuMemFree_v2(at));
    MEASURE("allocate and free, pitched", 20000,
            cuMemAllocPitch_v2(&at, &pitch, 4000, 1000, 4) || cuMemFree_v2(at));
    MEASURE("allocate and free, managed", 1000,
            cuMemAllocManaged(&at, 4 * MIB, 1) || cuMemFree_v2(at));
    MEASURE("allocate and free, in a stream", 10000,
            cuMemAllocAsync(&at, 4 * MIB, NULL) || cuMemFreeAsync(at, NULL));
    MEASURE("create and release physical memory", 10000,
            cuMemCreate(&handle, 4 * MIB, &physical, 0) || cuMemRelease(handle));
    MEASURE("create and destroy an array", 2000,
            cuArrayCreate_v2(&array, &shape) || cuArrayDestroy(array));
    MEASURE("cuStreamSynchronize", 50000, cuStreamSynchronize(NULL));
    MEASURE("cuDeviceTotalMem", 50000, cuDeviceTotalMem_v2(&total, 0));
    MEASURE("cuMemGetInfo", 2000, cuMemGetInfo_v2(&bytes, &total));
    MEASURE("nvmlDeviceGetMemoryInfo", 2000, nvmlDeviceGetMemoryInfo(card, &memory));
    MEASURE("dlsym", 5000, !dlsym(library, "cuMemAlloc_v2"));
    MEASURE("cuGetProcAddress", 2000, cuGetProcAddress_v2("cuMemAlloc", &found, 13000, 0, NULL));
    MEASURE("create and destroy a context", 100,
            cuCtxCreate_v2(&second, 0, 0) || cuCtxDestroy_v2(second));
    return 0;
}

int main(int argc, char **argv) {
    if (argc == 2 && strcmp(argv[1], "context") == 0)
        return time_first_context();
    return argc != 2 || start() ||
           (strcmp(argv[1], "compared") == 0 ? time_compared() : time_others());
}
