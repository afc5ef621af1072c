/* The part of the CUDA driver's API that the tests use, and that the stand-in has. */
#pragma once
#include <stddef.h>
#include <stdint.h>

typedef uintptr_t CUdeviceptr;
typedef struct Context *CUcontext;
typedef struct Stream *CUstream;
typedef struct Event *CUevent;
typedef struct {
    char reserved[64];
} CUipcMemHandle;

typedef struct {
    size_t x, y;
    unsigned type;
    void *host;
    CUdeviceptr device;
    void *array;
    size_t pitch;
} CopySide;

typedef struct {
    CopySide from, to;
    size_t width, height;
} CUDA_MEMCPY2D;

enum {
    CUDA_SUCCESS = 0,
    CUDA_ERROR_INVALID_VALUE = 1,
    CUDA_ERROR_OUT_OF_MEMORY = 2,
    CUDA_ERROR_NOT_INITIALIZED = 3,
    CUDA_ERROR_NO_DEVICE = 100,
    CUDA_ERROR_INVALID_DEVICE = 101,
    CUDA_ERROR_INVALID_CONTEXT = 201,
    CUDA_ERROR_ALREADY_MAPPED = 208,
    CUDA_ERROR_PEER_ACCESS_UNSUPPORTED = 217,
    CUDA_ERROR_INVALID_HANDLE = 400,
    CUDA_ERROR_NOT_READY = 600,
    CUDA_ERROR_CONTEXT_IS_DESTROYED = 709,
    CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED = 712,
};
enum { CU_MEMORYTYPE_HOST = 1, CU_MEMORYTYPE_DEVICE = 2 };
enum { CU_STREAM_NON_BLOCKING = 1, CU_MEM_ATTACH_GLOBAL = 1, CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS = 1 };

/* What the stand-in counts, for `stand_in_count`. */
typedef enum { COPIES, BYTES_TO_HOST, BYTES_WITHIN_DEVICE, UNPINNED_BYTES, MAPS, MAPPED_NOW, EXPORTS, COUNTERS } Counter;

/* The calls that a test program makes itself. */
#define PROGRAM_CALLS(call)                                 \
    call(cuInit, unsigned)                                  \
    call(cuDeviceGetCount, int *)                           \
    call(cuDevicePrimaryCtxRetain, CUcontext *, int)        \
    call(cuDevicePrimaryCtxReset_v2, int)                   \
    call(cuCtxCreate_v2, CUcontext *, unsigned, int)        \
    call(cuCtxSetCurrent, CUcontext)                        \
    call(cuCtxGetCurrent, CUcontext *)                      \
    call(cuThreadExchangeStreamCaptureMode, int *)          \
    call(cuCtxSynchronize, void)                            \
    call(cuMemAlloc_v2, CUdeviceptr *, size_t)              \
    call(cuMemAllocManaged, CUdeviceptr *, size_t, unsigned) \
    call(cuMemAllocAsync, CUdeviceptr *, size_t, CUstream)  \
    call(cuMemAllocHost_v2, void **, size_t)                \
    call(cuMemFree_v2, CUdeviceptr)                         \
    call(cuMemcpy, CUdeviceptr, CUdeviceptr, size_t)
