/* Modules and launches take memory of a size that no call reports. The headroom covers it until
 * NVML has been asked. */
#include "unseen.h"

#include "charges.h"
#include "driver.h"
#include "slice.h"

atomic_bool next_launch_allocates;

static void ask_on_every_gpu(void) {
    for (unsigned gpu = 0; gpu < slice_gpu_count(); gpu++)
        ask_to_be_measured(gpu);
}

void expect_unseen_memory(void) {
    next_launch_allocates = true;
    ask_on_every_gpu();
}

void after_allocating_launch(void) {
    next_launch_allocates = false;
    ask_on_every_gpu();
}

static CUresult noting_change(CUresult result) {
    if (result == CUDA_SUCCESS)
        expect_unseen_memory();
    return result;
}

/* A slice that has used up its headroom as well can load nothing more. */
static bool is_overfull(void) {
    CUcontext context;
    unsigned gpu;
    if (slice_enter_current(&context, &gpu) != CUDA_SUCCESS ||
        is_within_limit(gpu, ALL_OF_THE_HEADROOM))
        return false;
    count_refusal(gpu);
    return true;
}

#define LOAD(...) (is_overfull() ? CUDA_ERROR_OUT_OF_MEMORY : noting_change(CALL_CUDA(__VA_ARGS__)))

CUresult cuModuleLoad(CUmodule *module, const char *path) {
    return LOAD(cuModuleLoad, module, path);
}

CUresult cuModuleLoadData(CUmodule *module, const void *image) {
    return LOAD(cuModuleLoadData, module, image);
}

CUresult cuModuleLoadDataEx(CUmodule *module, const void *image, unsigned count, int *options,
                            void **values) {
    return LOAD(cuModuleLoadDataEx, module, image, count, options, values);
}

CUresult cuModuleLoadFatBinary(CUmodule *module, const void *image) {
    return LOAD(cuModuleLoadFatBinary, module, image);
}

CUresult cuLibraryLoadData(CUmodule *library, const void *image, LIBRARY_OPTIONS) {
    return LOAD(cuLibraryLoadData, library, image, jit_options, jit_values, jit_count, options,
                values, count);
}

CUresult cuLibraryLoadFromFile(CUmodule *library, const char *path, LIBRARY_OPTIONS) {
    return LOAD(cuLibraryLoadFromFile, library, path, jit_options, jit_values, jit_count, options,
                values, count);
}

CUresult cuModuleUnload(CUmodule module) {
    return noting_change(CALL_CUDA(cuModuleUnload, module));
}

CUresult cuLibraryUnload(CUmodule library) {
    return noting_change(CALL_CUDA(cuLibraryUnload, library));
}
