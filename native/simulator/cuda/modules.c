/* Code takes memory that no call reports: a module its `.global` byte arrays, and each kernel a
 * block at its first launch. A library goes into a context at its first use there, or
 * with eager loading into every context at once. Only PTX is
 * read, also from a fat binary, and no more of it than that. */
#include "modules.h"

#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "api.h"
#include "fatbin.h"
#include "heap.h"

#define CODE_MIB 2
#define UNREAD_VARIABLE_BYTES 4096
#define MOST_THREADS 1024
#define MOST_BLOCKS 32

enum { FUNCTION_THREADS = 0, FUNCTION_REGISTERS = 4, FUNCTION_LAST = 18 };

/* Handles are never freed, so that a stale one is an error and not a crash. */
static CUmodule modules;

static uint64_t array_bytes(const char *text, const char *end, const char *space) {
    uint64_t total = 0;
    for (const char *at = text; (at = strstr(at, space)) && (!end || at < end); at++) {
        const char *size = strpbrk(at, "[;");
        total += size && *size == '[' ? strtoull(size + 1, NULL, 10) : 0;
    }
    return total;
}

/* An image that does not name the kernel is all taken to be that kernel. */
static uint32_t stack_bytes_of(const char *text, const char *name) {
    for (const char *at = text; (at = strstr(at, ".entry ")); at++)
        if (strncmp(at + strlen(".entry "), name, strlen(name)) == 0 &&
            strchr("( \n", at[strlen(".entry ") + strlen(name)]))
            return clamp32(array_bytes(at, strstr(at + 1, ".entry "), ".local"));
    return clamp32(array_bytes(text, NULL, ".local"));
}

static CUresult place(CUmodule code, CUcontext context) {
    for (struct copy *copy = code->copies; copy; copy = copy->next)
        if (copy->serial == context->serial)
            return CUDA_SUCCESS;
    struct copy *copy = malloc(sizeof *copy);
    if (!copy || !resize_hidden(context, code->mib)) {
        free(copy);
        return CUDA_ERROR_OUT_OF_MEMORY;
    }
    *copy = (struct copy){code->copies, context, context->serial, code->mib};
    code->copies = copy;
    return CUDA_SUCCESS;
}

CUresult cuModuleGetLoadingMode(int *mode) {
    const char *wish = getenv("CUDA_MODULE_LOADING");
    TRY(check_initialised());
    REQUIRE(mode);
    *mode = wish && strcmp(wish, "EAGER") == 0 ? CU_EAGER_LOADING : CU_LAZY_LOADING;
    return CUDA_SUCCESS;
}

static bool loads_eagerly(void) {
    int mode = CU_LAZY_LOADING;
    const char *for_data = getenv("CUDA_MODULE_DATA_LOADING");
    cuModuleGetLoadingMode(&mode);
    return mode == CU_EAGER_LOADING || (for_data && strcmp(for_data, "EAGER") == 0);
}

CUresult place_eager_libraries(CUcontext context) {
    for (CUmodule code = modules; code && loads_eagerly(); code = code->next)
        if (code->is_library && !code->is_unloaded)
            TRY(place(code, context));
    return CUDA_SUCCESS;
}

static CUresult unload(CUmodule module);

static char *text_of(struct span image) {
    struct fatbin_entry entry = {image, NULL};
    if (is_fatbin(image) && !fatbin_open(image, UINT32_MAX, true, &entry))
        return strdup("\x7f");
    char *text = strndup(entry.contents.at, smaller(entry.contents.length, LARGEST_BYTES));
    free(entry.buffer);
    return text;
}

static CUresult load(CUmodule *module, struct span image, bool is_library) {
    CUcontext context = NULL;
    TRY(is_library ? check_initialised() : current_context(&context));
    REQUIRE(module && image.at);
    CUmodule made = malloc(sizeof *made);
    if (!made)
        return CUDA_ERROR_OUT_OF_MEMORY;
    *made = (struct cuda_module){.next = modules, .text = text_of(image), .is_library = is_library};
    modules = made;
    if (!made->text)
        return CUDA_ERROR_OUT_OF_MEMORY;
    made->mib = CODE_MIB + blocks_mib(array_bytes(made->text, NULL, ".global"));
    CUresult result = is_library ? CUDA_SUCCESS : place(made, context);
    for (context = NULL; is_library && loads_eagerly() && (context = next_living_context(context));)
        result = result ?: place(made, context);
    if (result != CUDA_SUCCESS)
        unload(made);
    else
        *module = made;
    return result;
}

static CUresult load_file(CUmodule *module, const char *path, bool is_library) {
    REQUIRE(path);
    FILE *file = fopen(path, "re");
    if (!file)
        return CUDA_ERROR_FILE_NOT_FOUND;
    struct stat about;
    char *text = fstat(fileno(file), &about) == 0 ? malloc((size_t)about.st_size) : NULL;
    struct span image = {text, text ? fread(text, 1, (size_t)about.st_size, file) : 0};
    CUresult result =
        image.length ? LOCKED(load(module, image, is_library)) : CUDA_ERROR_INVALID_VALUE;
    free(text);
    fclose(file);
    return result;
}

CUresult cuModuleLoad(CUmodule *module, const char *path) {
    return load_file(module, path, false);
}

CUresult cuModuleLoadData(CUmodule *module, const void *image) {
    return LOCKED(load(module, (struct span){image, UNKNOWN_LENGTH}, false));
}
SAME_AS(cuModuleLoadFatBinary, cuModuleLoadData);

CUresult cuModuleLoadDataEx(CUmodule *module, const void *image, unsigned count, int *options,
                            void **values) {
    REQUIRE(!count || (options && values));
    return cuModuleLoadData(module, image);
}

#define REQUIRE_OPTIONS()                                                                          \
    REQUIRE((!jit_count || (jit_options && jit_values)) && (!count || (options && values)))

CUresult cuLibraryLoadData(CUmodule *library, const void *image, LIBRARY_OPTIONS) {
    REQUIRE_OPTIONS();
    return LOCKED(load(library, (struct span){image, UNKNOWN_LENGTH}, true));
}

CUresult cuLibraryLoadFromFile(CUmodule *library, const char *path, LIBRARY_OPTIONS) {
    REQUIRE_OPTIONS();
    return load_file(library, path, true);
}

static void remove_copies(CUmodule code) {
    for (struct copy *copy; (copy = code->copies); free(copy)) {
        code->copies = copy->next;
        if (copy->context->alive && copy->context->serial == copy->serial)
            resize_hidden(copy->context, -(int64_t)copy->mib);
    }
    code->last_serial = 0;
    if (code->function)
        code->function->last_serial = 0;
}

static CUresult check_module(CUmodule module) {
    return module && !module->module && !module->is_unloaded ? CUDA_SUCCESS
                                                             : CUDA_ERROR_INVALID_HANDLE;
}

static CUresult unload(CUmodule module) {
    REQUIRE(module);
    TRY(check_module(module));
    remove_copies(module);
    for (CUfunction member = module->members; member; member = member->next) {
        remove_copies(member);
        if (member->address)
            heap_free(member->address);
    }
    module->is_unloaded = true;
    free(module->text);
    module->text = NULL;
    return CUDA_SUCCESS;
}

CUresult cuModuleUnload(CUmodule module) {
    return LOCKED(unload(module));
}
SAME_AS(cuLibraryUnload, cuModuleUnload);

static CUresult member_named(CUfunction *member, CUmodule module, const char *name) {
    static const char *const names[KERNEL_KINDS] = {"", "spin", "churn", "sweep"};
    REQUIRE(member && name);
    TRY(check_module(module));
    CUfunction *known = &module->members;
    while (*known && strcmp((*known)->text, name) != 0)
        known = &(*known)->next;
    enum kernel kind = KERNEL_KINDS - 1;
    while (kind != INSTANT && strcmp(name, names[kind]) != 0)
        kind--;
    if (!*known && (*known = malloc(sizeof **known)))
        **known = (struct cuda_module){.text = strdup(name),
                                       .mib = CODE_MIB,
                                       .module = module,
                                       .kind = kind,
                                       .effect = effect_named(name),
                                       .stack_bytes = stack_bytes_of(module->text, name)};
    return (*member = *known) ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
}

CUresult cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name) {
    return LOCKED(member_named(function, module, name));
}
SAME_AS(cuLibraryGetKernel, cuModuleGetFunction);

/* The kernels of an image of PTX, in their order. Returns how many there are. */
static unsigned list_kernels(CUmodule library, CUfunction *kernels, unsigned capacity) {
    unsigned count = 0;
    char name[256];
    for (const char *at = library->text; (at = strstr(at, ".entry ")); at++, count++)
        if (count < capacity && sscanf(at, ".entry %255[^( \n]", name) == 1)
            cuLibraryGetKernel(&kernels[count], library, name);
    return count;
}

CUresult cuLibraryGetKernelCount(unsigned *count, CUmodule library) {
    TRY(check_module(library));
    REQUIRE(count);
    *count = list_kernels(library, NULL, 0);
    return CUDA_SUCCESS;
}

CUresult cuLibraryEnumerateKernels(CUfunction *kernels, unsigned count, CUmodule library) {
    TRY(check_module(library));
    REQUIRE(kernels);
    list_kernels(library, kernels, count);
    return CUDA_SUCCESS;
}

CUresult cuLibraryGetModule(CUmodule *module, CUmodule library) {
    CUcontext context;
    TRY(current_context(&context));
    TRY(check_module(library));
    REQUIRE(module);
    TRY(LOCKED(place(library, context)));
    *module = library;
    return CUDA_SUCCESS;
}

static CUresult find_variable(CUdeviceptr *address, size_t *bytes, CUmodule module,
                              const char *name, CUcontext context) {
    CUfunction variable;
    TRY(member_named(&variable, module, name));
    TRY(place(module, context));
    const char *declared = strstr(module->text, name);
    if (!declared && module->text[0] != '\x7f')
        return CUDA_ERROR_NOT_FOUND;
    uint64_t size = declared && declared[strlen(name)] == '['
                        ? strtoull(declared + strlen(name) + 1, NULL, 10)
                        : 0;
    size = size ?: UNREAD_VARIABLE_BYTES;
    struct backing *backing =
        variable->address ? NULL : backing_create(context->device, size, NO_ACCOUNT);
    if (backing)
        TRY(heap_lodge((struct lodger){backing, NULL, OF_A_MODULE, NULL}, size,
                       &variable->address));
    if (address)
        *address = variable->address;
    if (bytes)
        *bytes = size;
    return variable->address ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
}

CUresult cuModuleGetGlobal_v2(CUdeviceptr *address, size_t *bytes, CUmodule module,
                              const char *name) {
    CUcontext context;
    TRY(current_context(&context));
    return LOCKED(find_variable(address, bytes, module, name, context));
}
SAME_AS(cuLibraryGetGlobal, cuModuleGetGlobal_v2);

/* No variable lies below 4 GiB. */
CUresult cuModuleGetGlobal(unsigned *address, unsigned *bytes, CUmodule module, const char *name) {
    (void)address, (void)bytes;
    return cuModuleGetGlobal_v2(NULL, NULL, module, name) ?: CUDA_ERROR_INVALID_CONTEXT;
}

CUresult load_function(CUfunction function, CUcontext context) {
    if (!function || !function->module || function->module->is_unloaded)
        return CUDA_ERROR_INVALID_HANDLE;
    return LOCKED(place(function->module, context) ?: place(function->kernel ?: function, context));
}

CUresult cuFuncLoad(CUfunction function) {
    CUcontext context;
    TRY(current_context(&context));
    return load_function(function, context);
}

static CUresult function_of(CUfunction *function, CUfunction kernel) {
    if (!kernel->function && (kernel->function = malloc(sizeof *kernel)))
        *kernel->function = (struct cuda_module){.module = kernel->module,
                                                 .kernel = kernel,
                                                 .kind = kernel->kind,
                                                 .effect = kernel->effect,
                                                 .stack_bytes = kernel->stack_bytes};
    return (*function = kernel->function) ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
}

CUresult cuKernelGetFunction(CUfunction *function, CUfunction kernel) {
    TRY(cuFuncLoad(kernel));
    REQUIRE(function && kernel->module->is_library && !kernel->kernel);
    return LOCKED(function_of(function, kernel));
}

/* Asking about a module's function does not load it, so that its first launch has that to do. */
static CUresult check_asked_about(CUfunction function) {
    if (!function || !function->module || function->module->is_unloaded)
        return CUDA_ERROR_INVALID_HANDLE;
    return function->module->is_library ? cuFuncLoad(function) : check_initialised();
}

CUresult cuFuncGetAttribute(int *value, int attribute, CUfunction function) {
    TRY(check_asked_about(function));
    REQUIRE(value && attribute >= 0 && attribute <= FUNCTION_LAST);
    *value = attribute == FUNCTION_THREADS     ? MOST_THREADS
             : attribute == CU_FUNCTION_STACK  ? (int)function->stack_bytes
             : attribute == FUNCTION_REGISTERS ? 32
                                               : 0;
    return CUDA_SUCCESS;
}

/* Settings are accepted, and change nothing. */
CUresult cuFuncSetAttribute(CUfunction function, int attribute, int value) {
    return cuFuncGetAttribute(&value, attribute, function);
}

CUresult cuKernelGetAttribute(int *value, int attribute, CUfunction kernel, CUdevice device) {
    return check_device(device) ?: cuFuncGetAttribute(value, attribute, kernel);
}

CUresult cuKernelSetAttribute(int attribute, int value, CUfunction kernel, CUdevice device) {
    return cuKernelGetAttribute(&value, attribute, kernel, device);
}

CUresult cuKernelSetCacheConfig(CUfunction kernel, int config, CUdevice device) {
    REQUIRE(config >= 0 && config <= 3);
    return check_device(device) ?: check_asked_about(kernel);
}

CUresult cuOccupancyMaxActiveBlocksPerMultiprocessor(int *blocks, CUfunction function, int threads,
                                                     size_t shared_bytes) {
    CUcontext context;
    TRY(current_context(&context));
    TRY(check_asked_about(function));
    REQUIRE(blocks && threads > 0);
    uint64_t fitting = card_of(context->device)->threads_per_multiprocessor / (unsigned)threads;
    *blocks = shared_bytes > 48 * 1024 ? 0 : (int)smaller(fitting, MOST_BLOCKS);
    return CUDA_SUCCESS;
}

CUresult cuOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int *blocks, CUfunction function,
                                                              int threads, size_t shared_bytes,
                                                              unsigned flags) {
    REQUIRE(flags <= 1);
    return cuOccupancyMaxActiveBlocksPerMultiprocessor(blocks, function, threads, shared_bytes);
}
