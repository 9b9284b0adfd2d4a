#include "modules.h"

#include <stdlib.h>
#include <string.h>

#include "charges.h"
#include "chip.h"
#include "contexts.h"
#include "driver.h"
#include "holdings.h"
#include "images.h"
#include "kernels.h"
#include "slice.h"

/* A module, a library, or a library's copy in one context. */
struct code {
    struct holding holding;
    CUmodule handle;
    struct image_size size;
    const void *unread_image; /* of a library whose size nothing has needed yet */
};

static struct image_size size_in_memory(const void *image) {
    return size_of_image(image, UNKNOWN_LENGTH, compute_capability());
}

static void release_code(struct holding *holding) {
    release_estimate(holding->gpu, ((struct code *)holding)->size.mib);
}

/* If the host has no memory for this, the estimate stays until it is measured away. */
static void remember(enum holding_kind kind, uint64_t key, CUmodule handle, struct image_size size,
                     const void *unread_image, struct place place) {
    struct code *code = malloc(sizeof *code);
    if (!code)
        return;
    *code = (struct code){{.kind = kind,
                           .key = key,
                           .gpu = place.gpu,
                           .context = place.context,
                           .release = place.context ? release_code : NULL},
                          handle,
                          size,
                          unread_image};
    holding_put(&code->holding);
}

static bool look_up(enum holding_kind kind, uint64_t key, struct code *copy) {
    holdings_lock();
    struct code *code = (struct code *)holding_find(kind, key);
    if (code && copy)
        *copy = *code;
    holdings_unlock();
    return code != NULL;
}

struct load {
    struct image_size size;
    const void *unread_image;
    bool is_watched;
    struct place place;
    struct unseen unseen;
    struct {
        uint64_t contexts;
        struct unseen call;
    } elsewhere[MAX_GPUS]; /* than in the current context */
};

static bool begin_load(struct load *load) {
    load->is_watched = find_current_place(&load->place);
    load->unseen = (struct unseen){load->place.gpu, load->size.mib, !load->size.is_known, 0};
    return !load->is_watched || unseen_begin(&load->unseen);
}

static CUresult end_module_load(struct load *load, CUmodule *module, CUresult result) {
    if (!load->is_watched)
        return result;
    if (result != CUDA_SUCCESS) {
        unseen_end(&load->unseen, 0);
        return result;
    }
    remember(MODULE, (uintptr_t)*module, *module, load->size, NULL, load->place);
    if (unseen_end_and_check(&load->unseen, load->size.mib))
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

uint32_t eager_libraries_mib(void) {
    uint64_t mib = 0;
    if (!holdings_any(EAGER_LIBRARY))
        return 0;
    holdings_lock();
    for (struct holding *each = holding_first(EAGER_LIBRARY); each; each = each->next)
        mib += ((struct code *)each)->size.mib;
    holdings_unlock();
    return clamp32(mib);
}

static void end_elsewhere(struct load *load, bool was_loaded) {
    for (unsigned gpu = 0; gpu < MAX_GPUS; gpu++)
        if (load->elsewhere[gpu].contexts)
            unseen_end_blindly(&load->elsewhere[gpu].call, was_loaded);
}

static bool begin_eager_load(struct load *load) {
    bool has_room = begin_load(load), is_begun_here = has_room && load->is_watched;
    for (unsigned gpu = 0; has_room && gpu < slice_gpu_count(); gpu++) {
        uint64_t others = left_of(contexts_on(gpu), load->is_watched && load->place.gpu == gpu);
        struct unseen *call = &load->elsewhere[gpu].call;
        *call = (struct unseen){gpu, clamp32(others * load->size.mib), !load->size.is_known, 0};
        has_room = !others || unseen_begin(call);
        load->elsewhere[gpu].contexts = has_room ? others : 0;
    }
    if (!has_room) {
        end_elsewhere(load, false);
        if (is_begun_here)
            unseen_end(&load->unseen, 0);
    }
    return has_room;
}

static CUresult end_library_load(struct load *load, CUmodule *library, CUresult result) {
    end_elsewhere(load, result == CUDA_SUCCESS);
    bool fits = !load->is_watched || unseen_end_and_check(&load->unseen, 0);
    for (unsigned gpu = 0; fits && gpu < MAX_GPUS; gpu++)
        fits = !load->elsewhere[gpu].contexts || has_turned_out_to_fit(gpu);
    if (result != CUDA_SUCCESS)
        return result;
    if (!fits) {
        cuLibraryUnload(*library);
        return CUDA_ERROR_OUT_OF_MEMORY;
    }
    remember(loads_eagerly() ? EAGER_LIBRARY : LIBRARY, (uintptr_t)*library, *library, load->size,
             load->unread_image, (struct place){0});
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

static struct image_size size_of_library(const struct code *library) {
    if (!library->unread_image)
        return library->size;
    struct image_size size = size_in_memory(library->unread_image);
    holdings_lock();
    struct code *kept = (struct code *)holding_find(LIBRARY, library->holding.key);
    if (kept) {
        kept->size = size;
        kept->unread_image = NULL;
    }
    holdings_unlock();
    return size;
}

/* A copy cannot be unloaded alone, so it must be known to fit beforehand. */
CUresult place_library(CUmodule library, struct place place) {
    struct code code;
    uint64_t key = key_in_context(library, place.context);
    if (look_up(LIBRARY_COPY, key, NULL) || !look_up(LIBRARY, (uintptr_t)library, &code))
        return CUDA_SUCCESS;
    struct image_size size = size_of_library(&code);
    struct unseen call = {place.gpu, size.mib, !size.is_known, 0};
    if (!unseen_begin(&call))
        return CUDA_ERROR_OUT_OF_MEMORY;
    CUmodule module;
    CUresult result = CALL_CUDA(cuLibraryGetModule, &module, library);
    if (result == CUDA_SUCCESS)
        remember(LIBRARY_COPY, key, library, size, NULL, place);
    bool fits = unseen_end_and_check(&call, result == CUDA_SUCCESS ? size.mib : 0);
    return fits && result != CUDA_ERROR_OUT_OF_MEMORY ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
}

static CUresult place_here(CUmodule library) {
    struct place place;
    return find_current_place(&place) ? place_library(library, place) : CUDA_SUCCESS;
}

CUresult cuLibraryGetModule(CUmodule *module, CUmodule library) {
    return place_here(library) ?: CALL_CUDA(cuLibraryGetModule, module, library);
}

/* A driver may load a variable or a function only when it is first asked for. */
#define LOOKING_UP(name, ...)                                                                      \
    __extension__({                                                                                \
        struct place place_;                                                                       \
        struct unseen call_ = {0};                                                                 \
        bool is_watched_ = find_current_place(&place_);                                            \
        if (is_watched_)                                                                           \
            unseen_watch(&call_, place_.gpu);                                                      \
        CUresult found_ = CALL_CUDA(name, __VA_ARGS__);                                            \
        if (is_watched_)                                                                           \
            unseen_end(&call_, 0);                                                                 \
        found_;                                                                                    \
    })

CUresult cuLibraryGetGlobal(CUdeviceptr *address, size_t *bytes, CUmodule library,
                            const char *name) {
    return place_here(library) ?: LOOKING_UP(cuLibraryGetGlobal, address, bytes, library, name);
}

CUresult cuModuleGetGlobal_v2(CUdeviceptr *address, size_t *bytes, CUmodule module,
                              const char *name) {
    return LOOKING_UP(cuModuleGetGlobal_v2, address, bytes, module, name);
}

CUresult cuModuleGetGlobal(unsigned *address, unsigned *bytes, CUmodule module, const char *name) {
    return LOOKING_UP(cuModuleGetGlobal, address, bytes, module, name);
}

CUresult cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name) {
    CUresult result = LOOKING_UP(cuModuleGetFunction, function, module, name);
    if (result == CUDA_SUCCESS && look_up(MODULE, (uintptr_t)module, NULL))
        kernels_note_origin(*function, module, false);
    return result;
}

static bool is_of(const struct holding *holding, const void *handle) {
    return ((const struct code *)holding)->handle == handle;
}

static CUresult unload(enum entry_point entry, CUmodule handle, enum holding_kind kind) {
    kernels_forget_of(handle);
    struct holding *loaded = holdings_take_if(kind, is_of, handle);
    unsigned gpus = slice_gpu_count();
    for (unsigned gpu = 0; gpu < gpus; gpu++)
        begin_free(gpu);
    CUresult result = CALL_VARIANT(cuModuleUnload, entry, handle);
    holdings_end(loaded, result == CUDA_SUCCESS);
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
    struct holding *known = holding_take(LIBRARY, (uintptr_t)library)
                                ?: holding_take(EAGER_LIBRARY, (uintptr_t)library);
    CUresult result = unload(ENTRY_cuLibraryUnload, library, LIBRARY_COPY);
    holdings_end(known, result == CUDA_SUCCESS);
    return result;
}
