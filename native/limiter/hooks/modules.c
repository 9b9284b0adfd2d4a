/* Loading and unloading modules and libraries. */
#include <stdlib.h>
#include <string.h>

#include "core/chip.h"
#include "core/contexts.h"
#include "core/driver.h"
#include "core/slice.h"
#include "memory/code.h"
#include "memory/kernels.h"
#include "memory/reserve.h"

struct load {
    struct image_size size;
    const void *unread_image;
    bool is_watched;
    struct place place;
    struct implicit_allocation implicit;
    struct {
        uint64_t contexts;
        struct implicit_allocation call;
    } elsewhere[MAX_GPUS]; /* than in the current context */
};

static bool begin_load(struct load *load) {
    load->is_watched = find_current_place(&load->place);
    load->implicit =
        (struct implicit_allocation){load->place.gpu, load->size.mib, !load->size.is_known, 0};
    return !load->is_watched || implicit_begin(&load->implicit);
}

static CUresult end_module_load(struct load *load, CUmodule *module, CUresult result) {
    if (!load->is_watched)
        return result;
    if (result != CUDA_SUCCESS) {
        implicit_end(&load->implicit, 0);
        return result;
    }
    code_remember(MODULE, (uintptr_t)*module, *module, load->size, NULL, load->place);
    if (implicit_end_and_check(&load->implicit, load->size.mib))
        return CUDA_SUCCESS;
    cuModuleUnload(*module);
    return CUDA_ERROR_OUT_OF_MEMORY;
}

#define LOAD_MODULE(image_size, name, ...)                                                         \
    struct load load = {.size = image_size};                                                       \
    return begin_load(&load)                                                                       \
               ? end_module_load(&load, module, CALL_CUDA(name, module, __VA_ARGS__))              \
               : CUDA_ERROR_OUT_OF_MEMORY

CUresult cuModuleLoad(CUmodule *module, const char *path) {
    LOAD_MODULE(size_of_image_file(path, compute_capability()), cuModuleLoad, path);
}

CUresult cuModuleLoadData(CUmodule *module, const void *image) {
    LOAD_MODULE(size_in_memory(image), cuModuleLoadData, image);
}

CUresult cuModuleLoadDataEx(CUmodule *module, const void *image, unsigned count, int *options,
                            void **values) {
    LOAD_MODULE(size_in_memory(image), cuModuleLoadDataEx, image, count, options, values);
}

CUresult cuModuleLoadFatBinary(CUmodule *module, const void *image) {
    LOAD_MODULE(size_in_memory(image), cuModuleLoadFatBinary, image);
}

/* A library then goes into every context at once, and into later ones as they are made. */
static bool loads_eagerly(void) {
    int mode = 0;
    const char *for_data = getenv("CUDA_MODULE_DATA_LOADING");
    CALL_CUDA(cuModuleGetLoadingMode, &mode);
    return mode == CU_EAGER_LOADING || (for_data && strcmp(for_data, "EAGER") == 0);
}

static void end_elsewhere(struct load *load, bool was_loaded) {
    for (unsigned gpu = 0; gpu < MAX_GPUS; gpu++)
        if (load->elsewhere[gpu].contexts)
            implicit_end_blindly(&load->elsewhere[gpu].call, was_loaded);
}

static bool begin_eager_load(struct load *load) {
    bool has_room = begin_load(load), is_begun_here = has_room && load->is_watched;
    for (unsigned gpu = 0; has_room && gpu < slice_gpu_count(); gpu++) {
        uint64_t others = left_of(contexts_on(gpu), load->is_watched && load->place.gpu == gpu);
        struct implicit_allocation *call = &load->elsewhere[gpu].call;
        *call = (struct implicit_allocation){gpu, clamp32(others * load->size.mib),
                                             !load->size.is_known, 0};
        has_room = !others || implicit_begin(call);
        load->elsewhere[gpu].contexts = has_room ? others : 0;
    }
    if (!has_room) {
        end_elsewhere(load, false);
        if (is_begun_here)
            implicit_end(&load->implicit, 0);
    }
    return has_room;
}

static CUresult end_library_load(struct load *load, CUmodule *library, CUresult result) {
    end_elsewhere(load, result == CUDA_SUCCESS);
    bool fits = !load->is_watched || implicit_end_and_check(&load->implicit, 0);
    for (unsigned gpu = 0; fits && gpu < MAX_GPUS; gpu++)
        fits = !load->elsewhere[gpu].contexts || has_turned_out_to_fit(gpu);
    if (result != CUDA_SUCCESS)
        return result;
    if (!fits) {
        cuLibraryUnload(*library);
        return CUDA_ERROR_OUT_OF_MEMORY;
    }
    code_remember(loads_eagerly() ? EAGER_LIBRARY : LIBRARY, (uintptr_t)*library, *library,
                  load->size, load->unread_image, (struct place){0});
    return CUDA_SUCCESS;
}

#define LOAD_LIBRARY(name, source)                                                                 \
    if (loads_eagerly() && !begin_eager_load(&load))                                               \
        return CUDA_ERROR_OUT_OF_MEMORY;                                                           \
    return end_library_load(&load, library,                                                        \
                            CALL_CUDA(name, library, source, jit_options, jit_values, jit_count,   \
                                      options, values, count))

static bool is_preserved(const int *options, void *const *values, unsigned count) {
    for (unsigned i = 0; options && values && i < count; i++)
        if (options[i] == CU_LIBRARY_BINARY_IS_PRESERVED && values[i])
            return true;
    return false;
}

/* A framework loads thousands of libraries and uses few, so an image that stays is read later. */
CUresult cuLibraryLoadData(CUmodule *library, const void *image, LIBRARY_OPTIONS) {
    struct load load = {0};
    if (is_preserved(options, values, count) && !loads_eagerly())
        load.unread_image = image;
    else
        load.size = size_in_memory(image);
    LOAD_LIBRARY(cuLibraryLoadData, image);
}

CUresult cuLibraryLoadFromFile(CUmodule *library, const char *path, LIBRARY_OPTIONS) {
    struct load load = {.size = size_of_image_file(path, compute_capability())};
    LOAD_LIBRARY(cuLibraryLoadFromFile, path);
}

static bool is_of(const struct driver_object *object, const void *handle) {
    return ((const struct code *)object)->handle == handle;
}

static CUresult unload(enum entry_point entry, CUmodule handle, enum object_kind kind) {
    kernels_forget_of(handle);
    struct driver_object *loaded = objects_take_if(kind, is_of, handle);
    unsigned gpus = slice_gpu_count();
    for (unsigned gpu = 0; gpu < gpus; gpu++)
        begin_free(gpu);
    CUresult result = CALL_VARIANT(cuModuleUnload, entry, handle);
    objects_end(loaded, result == CUDA_SUCCESS);
    for (unsigned gpu = 0; gpu < gpus; gpu++) {
        ask_to_be_measured(gpu);
        end_free(gpu);
    }
    return result;
}

CUresult cuModuleUnload(CUmodule module) {
    return unload(ENTRY_cuModuleUnload, module, MODULE);
}

CUresult cuLibraryUnload(CUmodule library) {
    struct driver_object *known =
        object_take(LIBRARY, (uintptr_t)library) ?: object_take(EAGER_LIBRARY, (uintptr_t)library);
    CUresult result = unload(ENTRY_cuLibraryUnload, library, LIBRARY_COPY);
    objects_end(known, result == CUDA_SUCCESS);
    return result;
}
