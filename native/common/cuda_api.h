/* The part of the CUDA driver's ABI that the limiter wraps or calls. Unsuffixed names with a
 * `_v2` sibling are the legacy symbols, as in the library; NVIDIA's header renames them. */
#pragma once

#include <stddef.h>
#include <stdint.h>

typedef int CUresult;
typedef int CUdevice;
typedef uint64_t CUdeviceptr;
typedef struct cuda_context *CUcontext;
typedef struct {
    unsigned char bytes[16];
} CUuuid;

typedef struct cuda_stream *CUstream;
typedef struct cuda_event *CUevent;
typedef struct cuda_pool *CUmemoryPool;
typedef struct cuda_array *CUarray; /* also a mipmapped one */
typedef struct cuda_graph *CUgraph;
typedef struct cuda_node *CUgraphNode;
typedef struct cuda_graph *CUgraphExec;
typedef struct cuda_module *CUmodule; /* also a library */
typedef struct cuda_module *CUfunction;
typedef struct cuda_context *CUgreenCtx;
typedef uint64_t CUmemHandle;

#define CU_STREAM_LEGACY ((CUstream)1)
#define CU_STREAM_PER_THREAD ((CUstream)2)

/* What a `_ptsz` function means by its stream argument. */
static inline CUstream per_thread(CUstream stream) {
    return stream ? stream : CU_STREAM_PER_THREAD;
}

typedef struct {
    char bytes[64];
} CUipcMemHandle;

typedef struct {
    int type, id;
} CUmemLocation;
enum { CU_LOCATION_DEVICE = 1, CU_LOCATION_HOST = 2, CU_LOCATION_DEVICE_DOMAIN = 6 };

/* How the properties of an allocation, and those of a pool, both begin. */
typedef struct {
    int type, handle_types;
    CUmemLocation location;
} CUmemProperties;
enum { CU_ALLOCATION_PINNED = 1, CU_ALLOCATION_MANAGED = 2 };
enum { CU_HANDLE_FILE_DESCRIPTOR = 1 };

typedef struct {
    CUmemProperties head;
    uint64_t rest[2];
} CUmemAllocationProp;

typedef struct {
    CUmemProperties head;
    void *windows_attributes;
    size_t max_bytes;
    uint64_t rest[7];
} CUmemPoolProps;

typedef struct {
    CUmemPoolProps properties;
    const void *access;
    size_t access_count, bytes;
    CUdeviceptr address;
} CUallocationNode;

typedef struct {
    CUfunction function;
    unsigned grid[3], block[3], shared_bytes;
    void **arguments, **extra;
    CUfunction kernel; /* a library's, if `function` is NULL */
    CUcontext context;
} CUkernelNode;

typedef struct {
    int type, reserved[3];
    union {
        CUallocationNode allocation;
        CUkernelNode kernel;
    };
} CUgraphNodeParams;
enum { CU_NODE_KERNEL = 0, CU_NODE_GRAPH = 4, CU_NODE_ALLOCATE = 10, CU_NODE_FREE = 11 };

typedef struct {
    uint64_t flags;
    CUstream upload_stream;
    CUgraphNode error_node;
    int result;
} CUinstantiateParams;
enum { CU_INSTANTIATE_AUTO_FREE = 1, CU_INSTANTIATE_UPLOAD = 2 };

typedef struct {
    size_t width, height;
    unsigned format, channels;
} CUarray2D;
typedef struct {
    unsigned width, height, format, channels;
} CUarray2D_v1;
typedef struct {
    size_t width, height, depth;
    unsigned format, channels, flags;
} CUarray3D;
typedef struct {
    unsigned width, height, depth, format, channels, flags;
} CUarray3D_v1;
enum {
    CU_ARRAY_LAYERED = 1,
    CU_ARRAY_CUBEMAP = 4,
    CU_ARRAY_SPARSE = 0x40,
    CU_ARRAY_DEFERRED = 0x80
};

typedef struct {
    size_t bytes, alignment;
    unsigned reserved[4];
} CUarrayRequirements;

enum { CU_POOL_RELEASE_THRESHOLD = 4, CU_POOL_RESERVED = 5, CU_POOL_USED = 7 };
enum { CU_GRAPH_MEMORY_USED = 0, CU_GRAPH_MEMORY_RESERVED = 2 };
enum { CU_LIMIT_STACK = 0, CU_LIMIT_PRINTF_FIFO = 1, CU_LIMIT_HEAP = 2 };
enum { CU_DEVICE_MULTIPROCESSORS = 16, CU_DEVICE_THREADS_PER_MULTIPROCESSOR = 39 };
enum { CU_DEVICE_CAPABILITY_MAJOR = 75, CU_DEVICE_CAPABILITY_MINOR = 76 };
enum { CU_LIBRARY_BINARY_IS_PRESERVED = 1 };
enum { CU_POINTER_DEVICE_ORDINAL = 9 };
enum { CU_CAPTURE_RELAXED = 2 };
enum { CU_FUNCTION_STACK = 3 };
enum { CU_EAGER_LOADING = 1, CU_LAZY_LOADING = 2 };

enum {
    CUDA_SUCCESS = 0,
    CUDA_ERROR_INVALID_VALUE = 1,
    CUDA_ERROR_OUT_OF_MEMORY = 2,
    CUDA_ERROR_NOT_INITIALIZED = 3,
    CUDA_ERROR_DEVICE_UNAVAILABLE = 46,
    CUDA_ERROR_NO_DEVICE = 100,
    CUDA_ERROR_INVALID_DEVICE = 101,
    CUDA_ERROR_INVALID_CONTEXT = 201,
    CUDA_ERROR_PEER_ACCESS_UNSUPPORTED = 217,
    CUDA_ERROR_FILE_NOT_FOUND = 301,
    CUDA_ERROR_OPERATING_SYSTEM = 304,
    CUDA_ERROR_INVALID_HANDLE = 400,
    CUDA_ERROR_ILLEGAL_STATE = 401,
    CUDA_ERROR_NOT_FOUND = 500,
    CUDA_ERROR_NOT_READY = 600,
    CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED = 704,
    CUDA_ERROR_PEER_ACCESS_NOT_ENABLED = 705,
    CUDA_ERROR_CONTEXT_IS_DESTROYED = 709,
    CUDA_ERROR_NOT_PERMITTED = 800,
    CUDA_ERROR_NOT_SUPPORTED = 801,
    CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED = 900,
    CUDA_ERROR_STREAM_CAPTURE_INVALIDATED = 901,
    CUDA_ERROR_CAPTURED_EVENT = 907,
};

#pragma GCC visibility push(default)

CUresult cuGetProcAddress(const char *name, void **function, int version, uint64_t flags);
CUresult cuGetProcAddress_v2(const char *name, void **function, int version, uint64_t flags,
                             int *outcome);

CUresult cuDeviceGetUuid(CUuuid *uuid, CUdevice device);
CUresult cuDeviceGetUuid_v2(CUuuid *uuid, CUdevice device);
CUresult cuDeviceTotalMem(unsigned *bytes, CUdevice device);
CUresult cuDeviceTotalMem_v2(size_t *bytes, CUdevice device);

CUresult cuCtxCreate(CUcontext *context, unsigned flags, CUdevice device);
CUresult cuCtxCreate_v2(CUcontext *context, unsigned flags, CUdevice device);
CUresult cuCtxCreate_v3(CUcontext *context, void *affinities, int affinity_count, unsigned flags,
                        CUdevice device);
CUresult cuCtxCreate_v4(CUcontext *context, void *parameters, unsigned flags, CUdevice device);
CUresult cuCtxDestroy(CUcontext context);
CUresult cuCtxDestroy_v2(CUcontext context);
CUresult cuCtxGetCurrent(CUcontext *context);
CUresult cuCtxGetDevice(CUdevice *device);

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device);
CUresult cuDevicePrimaryCtxRelease(CUdevice device);
CUresult cuDevicePrimaryCtxRelease_v2(CUdevice device);
CUresult cuDevicePrimaryCtxReset(CUdevice device);
CUresult cuDevicePrimaryCtxReset_v2(CUdevice device);
CUresult cuDevicePrimaryCtxGetState(CUdevice device, unsigned *flags, int *active);

CUresult cuMemAlloc(unsigned *address, unsigned bytes);
CUresult cuMemAlloc_v2(CUdeviceptr *address, size_t bytes);
CUresult cuMemAllocPitch(unsigned *address, unsigned *pitch, unsigned width, unsigned height,
                         unsigned element_bytes);
CUresult cuMemAllocPitch_v2(CUdeviceptr *address, size_t *pitch, size_t width, size_t height,
                            unsigned element_bytes);
CUresult cuMemAllocManaged(CUdeviceptr *address, size_t bytes, unsigned flags);
CUresult cuMemFree(unsigned address);
CUresult cuMemFree_v2(CUdeviceptr address);
CUresult cuMemGetInfo(unsigned *free_bytes, unsigned *total_bytes);
CUresult cuMemGetInfo_v2(size_t *free_bytes, size_t *total_bytes);
CUresult cuMemGetAddressRange_v2(CUdeviceptr *base, size_t *bytes, CUdeviceptr address);
CUresult cuPointerGetAttribute(void *value, int attribute, CUdeviceptr address);

#define WITH_PTSZ(name, ...)                                                                       \
    CUresult name(__VA_ARGS__);                                                                    \
    CUresult name##_ptsz(__VA_ARGS__)

CUresult cuDeviceGetCount(int *count);
CUresult cuDeviceGetAttribute(int *value, int attribute, CUdevice device);
CUresult cuCtxPushCurrent_v2(CUcontext context);
CUresult cuCtxPopCurrent_v2(CUcontext *context);
CUresult cuCtxGetLimit(size_t *value, int limit);
CUresult cuCtxSetLimit(int limit, size_t value);
CUresult cuGreenCtxCreate(CUgreenCtx *green, void *resources, CUdevice device, unsigned flags);
CUresult cuGreenCtxDestroy(CUgreenCtx green);
CUresult cuCtxFromGreenCtx(CUcontext *context, CUgreenCtx green);

CUresult cuCtxSynchronize(void);
CUresult cuCtxSynchronize_v2(CUcontext context);
CUresult cuEventCreate(CUevent *event, unsigned flags);
WITH_PTSZ(cuEventRecord, CUevent event, CUstream stream);
CUresult cuEventQuery(CUevent event);
CUresult cuEventElapsedTime(float *milliseconds, CUevent start, CUevent end);
CUresult cuEventSynchronize(CUevent event);
CUresult cuStreamDestroy(CUstream stream);
CUresult cuStreamDestroy_v2(CUstream stream);
WITH_PTSZ(cuStreamQuery, CUstream stream);
WITH_PTSZ(cuStreamSynchronize, CUstream stream);
WITH_PTSZ(cuStreamIsCapturing, CUstream stream, int *status);
WITH_PTSZ(cuStreamGetCtx, CUstream stream, CUcontext *context);
WITH_PTSZ(cuStreamGetCtx_v2, CUstream stream, CUcontext *context, CUgreenCtx *green);
CUresult cuThreadExchangeStreamCaptureMode(int *mode);

WITH_PTSZ(cuMemAllocAsync, CUdeviceptr *address, size_t bytes, CUstream stream);
WITH_PTSZ(cuMemAllocFromPoolAsync, CUdeviceptr *address, size_t bytes, CUmemoryPool pool,
          CUstream stream);
WITH_PTSZ(cuMemFreeAsync, CUdeviceptr address, CUstream stream);
CUresult cuMemPoolCreate(CUmemoryPool *pool, const CUmemPoolProps *properties);
CUresult cuMemPoolDestroy(CUmemoryPool pool);
CUresult cuMemPoolTrimTo(CUmemoryPool pool, size_t keep_bytes);
CUresult cuMemPoolGetAttribute(CUmemoryPool pool, int attribute, void *value);
CUresult cuDeviceGetMemPool(CUmemoryPool *pool, CUdevice device);
CUresult cuDeviceGetDefaultMemPool(CUmemoryPool *pool, CUdevice device);
CUresult cuMemGetDefaultMemPool(CUmemoryPool *pool, CUmemLocation *location, int type);

CUresult cuMemCreate(CUmemHandle *handle, size_t bytes, const CUmemAllocationProp *properties,
                     uint64_t flags);
CUresult cuMemRelease(CUmemHandle handle);
CUresult cuMemMap(CUdeviceptr address, size_t bytes, size_t offset, CUmemHandle handle,
                  uint64_t flags);
CUresult cuMemUnmap(CUdeviceptr address, size_t bytes);
CUresult cuMemRetainAllocationHandle(CUmemHandle *handle, void *address);
CUresult cuMemExportToShareableHandle(void *shareable, CUmemHandle handle, int type,
                                      uint64_t flags);
CUresult cuMemImportFromShareableHandle(CUmemHandle *handle, void *shareable, int type);
CUresult cuMemGetAllocationPropertiesFromHandle(CUmemAllocationProp *properties,
                                                CUmemHandle handle);

CUresult cuIpcGetMemHandle(CUipcMemHandle *handle, CUdeviceptr address);
CUresult cuIpcOpenMemHandle(CUdeviceptr *address, CUipcMemHandle handle, unsigned flags);
CUresult cuIpcOpenMemHandle_v2(CUdeviceptr *address, CUipcMemHandle handle, unsigned flags);
CUresult cuIpcCloseMemHandle(CUdeviceptr address);

#define PREFETCH_BATCH_PARAMETERS                                                                  \
    CUdeviceptr *addresses, size_t *sizes, size_t count, CUmemLocation *locations,                 \
        size_t *first_indexes, size_t location_count, uint64_t flags, CUstream stream
WITH_PTSZ(cuMemPrefetchAsync, CUdeviceptr address, size_t bytes, CUdevice device, CUstream stream);
WITH_PTSZ(cuMemPrefetchAsync_v2, CUdeviceptr address, size_t bytes, CUmemLocation location,
          unsigned flags, CUstream stream);
WITH_PTSZ(cuMemPrefetchBatchAsync, PREFETCH_BATCH_PARAMETERS);
WITH_PTSZ(cuMemDiscardAndPrefetchBatchAsync, PREFETCH_BATCH_PARAMETERS);

CUresult cuArrayCreate(CUarray *array, const CUarray2D_v1 *shape);
CUresult cuArrayCreate_v2(CUarray *array, const CUarray2D *shape);
CUresult cuArray3DCreate(CUarray *array, const CUarray3D_v1 *shape);
CUresult cuArray3DCreate_v2(CUarray *array, const CUarray3D *shape);
CUresult cuMipmappedArrayCreate(CUarray *array, const CUarray3D *shape, unsigned levels);
CUresult cuArrayDestroy(CUarray array);
CUresult cuMipmappedArrayDestroy(CUarray array);
CUresult cuArrayGetMemoryRequirements(CUarrayRequirements *needs, CUarray array, CUdevice device);
CUresult cuMipmappedArrayGetMemoryRequirements(CUarrayRequirements *needs, CUarray array,
                                               CUdevice device);

CUresult cuGraphAddMemAllocNode(CUgraphNode *node, CUgraph graph, const CUgraphNode *after,
                                size_t after_count, CUallocationNode *parameters);
CUresult cuGraphAddNode(CUgraphNode *node, CUgraph graph, const CUgraphNode *after,
                        size_t after_count, CUgraphNodeParams *parameters);
CUresult cuGraphAddNode_v2(CUgraphNode *node, CUgraph graph, const CUgraphNode *after,
                           const void *edges, size_t after_count, CUgraphNodeParams *parameters);
CUresult cuGraphAddNode_v3(CUgraphNode *node, CUgraph graph, const CUgraphNode *after,
                           const void *edges, size_t after_count, CUgraphNodeParams *parameters);
CUresult cuGraphAddKernelNode(CUgraphNode *node, CUgraph graph, const CUgraphNode *after,
                              size_t after_count, const CUkernelNode *parameters);
CUresult cuGraphAddKernelNode_v2(CUgraphNode *node, CUgraph graph, const CUgraphNode *after,
                                 size_t after_count, const CUkernelNode *parameters);
CUresult cuGraphKernelNodeGetParams(CUgraphNode node, CUkernelNode *parameters);
CUresult cuGraphKernelNodeGetParams_v2(CUgraphNode node, CUkernelNode *parameters);
CUresult cuGraphGetNodes(CUgraph graph, CUgraphNode *nodes, size_t *count);
CUresult cuGraphNodeGetType(CUgraphNode node, int *type);
CUresult cuGraphMemAllocNodeGetParams(CUgraphNode node, CUallocationNode *parameters);
CUresult cuGraphChildGraphNodeGetGraph(CUgraphNode node, CUgraph *graph);
CUresult cuGraphInstantiate(CUgraphExec *exec, CUgraph graph, CUgraphNode *error_node, char *log,
                            size_t log_size);
CUresult cuGraphInstantiate_v2(CUgraphExec *exec, CUgraph graph, CUgraphNode *error_node, char *log,
                               size_t log_size);
CUresult cuGraphInstantiateWithFlags(CUgraphExec *exec, CUgraph graph, uint64_t flags);
WITH_PTSZ(cuGraphInstantiateWithParams, CUgraphExec *exec, CUgraph graph,
          CUinstantiateParams *parameters);
WITH_PTSZ(cuGraphUpload, CUgraphExec exec, CUstream stream);
WITH_PTSZ(cuGraphLaunch, CUgraphExec exec, CUstream stream);
CUresult cuGraphExecDestroy(CUgraphExec exec);
CUresult cuDeviceGraphMemTrim(CUdevice device);
CUresult cuDeviceGetGraphMemAttribute(CUdevice device, int attribute, void *value);

#define LIBRARY_OPTIONS                                                                            \
    int *jit_options, void **jit_values, unsigned jit_count, int *options, void **values,          \
        unsigned count
CUresult cuModuleLoad(CUmodule *module, const char *path);
CUresult cuModuleLoadData(CUmodule *module, const void *image);
CUresult cuModuleLoadDataEx(CUmodule *module, const void *image, unsigned count, int *options,
                            void **values);
CUresult cuModuleLoadFatBinary(CUmodule *module, const void *image);
CUresult cuModuleUnload(CUmodule module);
CUresult cuLibraryLoadData(CUmodule *library, const void *image, LIBRARY_OPTIONS);
CUresult cuLibraryLoadFromFile(CUmodule *library, const char *path, LIBRARY_OPTIONS);
CUresult cuLibraryUnload(CUmodule library);
CUresult cuModuleGetLoadingMode(int *mode);
CUresult cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name);
CUresult cuModuleGetGlobal(unsigned *address, unsigned *bytes, CUmodule module, const char *name);
CUresult cuModuleGetGlobal_v2(CUdeviceptr *address, size_t *bytes, CUmodule module,
                              const char *name);
CUresult cuLibraryGetModule(CUmodule *module, CUmodule library);
CUresult cuLibraryGetGlobal(CUdeviceptr *address, size_t *bytes, CUmodule library,
                            const char *name);
CUresult cuLibraryGetKernel(CUfunction *kernel, CUmodule library, const char *name);
CUresult cuLibraryGetKernelCount(unsigned *count, CUmodule library);
CUresult cuLibraryEnumerateKernels(CUfunction *kernels, unsigned count, CUmodule library);
CUresult cuKernelGetFunction(CUfunction *function, CUfunction kernel);
CUresult cuKernelGetAttribute(int *value, int attribute, CUfunction kernel, CUdevice device);
CUresult cuKernelSetAttribute(int attribute, int value, CUfunction kernel, CUdevice device);
CUresult cuKernelSetCacheConfig(CUfunction kernel, int config, CUdevice device);
CUresult cuFuncLoad(CUfunction function);
CUresult cuFuncGetAttribute(int *value, int attribute, CUfunction function);
CUresult cuFuncSetAttribute(CUfunction function, int attribute, int value);
CUresult cuOccupancyMaxActiveBlocksPerMultiprocessor(int *blocks, CUfunction function, int threads,
                                                     size_t shared_bytes);
CUresult cuOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int *blocks, CUfunction function,
                                                              int threads, size_t shared_bytes,
                                                              unsigned flags);

/* How a CUlaunchConfig begins. */
struct launch_shape {
    unsigned grid[3], block[3], shared_bytes;
    CUstream stream;
};

struct device_launch {
    CUfunction function;
    struct launch_shape shape;
    void **arguments;
};

#define LAUNCH_PARAMETERS                                                                          \
    CUfunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x,      \
        unsigned block_y, unsigned block_z, unsigned shared_bytes, CUstream stream,                \
        void **arguments
#define LAUNCH_ARGUMENTS                                                                           \
    function, grid_x, grid_y, grid_z, block_x, block_y, block_z, shared_bytes, stream, arguments
WITH_PTSZ(cuLaunchKernel, LAUNCH_PARAMETERS, void **extra);
WITH_PTSZ(cuLaunchCooperativeKernel, LAUNCH_PARAMETERS);
WITH_PTSZ(cuLaunchKernelEx, const void *config, CUfunction function, void **arguments,
          void **extra);
CUresult cuLaunchCooperativeKernelMultiDevice(void *launches, unsigned count, unsigned flags);
CUresult cuLaunch(CUfunction function);
CUresult cuLaunchGrid(CUfunction function, int width, int height);
CUresult cuLaunchGridAsync(CUfunction function, int width, int height, CUstream stream);

#pragma GCC visibility pop
