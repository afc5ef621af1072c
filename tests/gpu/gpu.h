/* Device memory for programs that are built on check.h. Like CUDA's runtime, they load the driver when they first need it,
 * so they run on a real GPU as on the stand-in. */
#pragma once
#include "../e2e/programs/require.h"
#include "cuda.h"

#include <dlfcn.h>

#define DECLARE(name, ...) static int (*name)(__VA_ARGS__);
PROGRAM_CALLS(DECLARE)
#define cu(call) expect(call, CUDA_SUCCESS)

/* Null with a real driver, which counts nothing. */
static uint64_t (*stand_in_count)(Counter);
#define expect_count(counter, comparison) require(!stand_in_count || stand_in_count(counter) comparison)

static inline void load_driver(void) {
    void *driver = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
    if (!driver) fprintf(stderr, "%s\n", dlerror()), _Exit(1);
#define FIND(name, ...) require((name = dlsym(driver, #name)) != NULL);
    PROGRAM_CALLS(FIND)
    stand_in_count = dlsym(driver, "stand_in_count");
}

/* Makes a device current. The devices are counted round and round. */
static inline void use_device(int device) {
    CUcontext context;
    int devices;
    load_driver();
    cu(cuInit(0));
    cu(cuDeviceGetCount(&devices));
    cu(cuDevicePrimaryCtxRetain(&context, device % devices));
    cu(cuCtxSetCurrent(context));
}

typedef enum { DEVICE, HOST, MANAGED, POOLED, PINNED, KINDS } Kind;

static inline void copy(void *to, const void *from, size_t ints) {
    cu(cuMemcpy((CUdeviceptr)to, (CUdeviceptr)from, ints * sizeof(int)));
}

/* Writes a rank's pattern, or UNTOUCHED for a negative one. The copy may still be under way afterwards. */
static inline int *set(int *memory, int owner, int count) {
    int *data = owner < 0 ? blank(count) : fill(blank(count), owner, count);
    copy(memory, data, count);
    free(data);
    return memory;
}

/* `count` ints, as `set` leaves them. */
static inline int *allocate(Kind kind, int owner, int count) {
    CUdeviceptr address;
    void *host;
    size_t bytes = count * sizeof(int);
    if (kind == DEVICE) cu(cuMemAlloc_v2(&address, bytes));
    if (kind == MANAGED) cu(cuMemAllocManaged(&address, bytes, CU_MEM_ATTACH_GLOBAL));
    if (kind == POOLED) cu(cuMemAllocAsync(&address, bytes, NULL));
    if (kind == PINNED) cu(cuMemAllocHost_v2(&host, bytes));
    if (kind == HOST) host = malloc(bytes);
    return set(kind == HOST || kind == PINNED ? host : (void *)address, owner, count);
}

/* A copy on the host, which lasts until the thread's next one. */
static inline int *fetch(const int *memory, int count) {
    static _Thread_local int *data;
    free(data);
    copy(data = blank(count), memory, count);
    return data;
}

#define expect_fetched(memory, owner, count)     \
    do {                                         \
        int *fetched = fetch(memory, count);     \
        expect_pattern(fetched, owner, (count)); \
    } while (0)
