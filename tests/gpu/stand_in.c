/* A strict stand-in for libcuda.so.1. It is a test double, and is never installed.
 *
 * - Device memory faults when the host touches it. Its bytes are kept elsewhere.
 * - A copy happens as late as the documentation allows: when an event is asked about for the third time, or when
 *   something waits for it. That holds for cuMemcpy too, unless it writes to the host.
 * - A call is refused without cuInit or a current context, with a handle of another context, or past an allocation's end.
 * - Only memory from cuMemAlloc can be shared, by its first address, with other processes on the same device. An
 *   allocation cannot be mapped over the mapping of one that was freed, and a copy from such a mapping ends the process.
 * - A dma-buf is a file with the bytes of a whole allocation, which waits for no copy.
 * - A reset ends the context's memory, streams, events and mappings.
 *
 * There are two devices, which cannot reach each other; or none, if CUDA_VISIBLE_DEVICES is empty at cuInit.
 * All of the process's own memory is also device memory, at the addresses that stand_in_mirror gives. */
#define _GNU_SOURCE
#include "cuda.h"

#include <pthread.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/uio.h>
#include <unistd.h>

#define DECLARE(name, ...) int name(__VA_ARGS__);
PROGRAM_CALLS(DECLARE)

enum { DEVICES = 2, MOST_BLOCKS = 4096, DEPTH = 8, LATE_QUERIES = 2, RELAXED_CAPTURE = 2 };
/* No process has addresses from the first of these on. */
static const uintptr_t MIRROR = 1UL << 54, MIRROR_BYTES = 1UL << 48;

typedef enum { VACANT, DEVICE, MANAGED, POOLED, PINNED, MAPPED } Kind;

/* Bytes of this process or of another. */
typedef struct {
    pid_t process;
    char *bytes;
} Place;

typedef struct Block Block;

typedef struct {
    Place place;
    uintptr_t base;
    size_t size;
    uint64_t id;
    const Block *record; /* in the owner, which clears its id when it frees the block */
    int device;
} Handle;

struct Block {
    uint64_t id;
    Kind kind;
    uintptr_t base;
    size_t size;
    Place place;
    CUcontext context;
    Handle origin; /* of a mapping */
    int opens;
    int dma_buf; /* 0 until it is exported */
};

typedef struct Copy {
    struct Copy *next;
    uint64_t number;
    CUstream stream;
    Place to, from;
    size_t width, height, to_pitch, from_pitch;
    void *staged;
} Copy;

struct Context {
    uint64_t id; /* 0 while it is not active */
    int device;
    Copy *first, *last;
};

struct Stream {
    uint64_t context;
    bool blocking;
};

struct Event {
    CUcontext owner;
    uint64_t context, after;
    CUstream stream;
    int queries;
};

static pthread_mutex_t big_lock = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;
static bool started;
static uint64_t serial, counters[COUNTERS];
static struct Context primaries[DEVICES] = {{.device = 0}, {.device = 1}};
static Block blocks[MOST_BLOCKS], *blocks_end = blocks;
static _Thread_local CUcontext stack[DEPTH];
static _Thread_local int depth, capture_mode;
#define current stack[depth]

static void unlock(int *unused) { (void)unused, pthread_mutex_unlock(&big_lock); }
#define LOCK __attribute__((cleanup(unlock))) int locked = pthread_mutex_lock(&big_lock)
#define REFUSE(condition, error) \
    if (condition) return CUDA_ERROR_##error
#define STARTED \
    LOCK;       \
    REFUSE(!started, NOT_INITIALIZED)
#define IN_CONTEXT                     \
    STARTED;                           \
    REFUSE(!current, INVALID_CONTEXT); \
    REFUSE(!current->id, CONTEXT_IS_DESTROYED)
#define ON_STREAM(stream) \
    IN_CONTEXT;           \
    REFUSE(stream && stream->context != current->id, INVALID_HANDLE)

static void die(const char *cause) {
    fprintf(stderr, "the stand-in driver: %s\n", cause);
    abort();
}

static Block *block_at(uintptr_t address) {
    for (Block *block = blocks; block < blocks_end; block++)
        if (block->kind != VACANT && address - block->base < block->size) return block;
    return NULL;
}

static Block *add_block(Kind kind, uintptr_t base, size_t size, Place place) {
    Block *block = blocks;
    while (block->kind != VACANT)
        if (++block == blocks + MOST_BLOCKS) die("too many allocations");
    if (block == blocks_end) blocks_end++;
    *block = (Block){.id = ++serial, .kind = kind, .base = base, .size = size, .place = place, .context = current};
    return block;
}

static void *pages(size_t size, int access) { return mmap(NULL, size, access, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0); }

static void remove_block(Block *block) {
    if (block->kind == DEVICE || block->kind == POOLED) munmap(block->place.bytes, block->size);
    if (block->kind != PINNED && block->base < MIRROR) munmap((void *)block->base, block->size);
    if (block->dma_buf) close(block->dma_buf);
    counters[MAPPED_NOW] -= block->kind == MAPPED;
    *block = (Block){0};
}

static bool read_from(pid_t process, const void *from, void *to, size_t size) {
    for (ssize_t got; size > 0; size -= got, from = (const char *)from + got, to = (char *)to + got)
        if ((got = process_vm_readv(process, &(struct iovec){to, size}, 1, &(struct iovec){(void *)from, size}, 1, 0)) <= 0)
            return false;
    return true;
}

static bool is_alive(const Handle *handle) {
    uint64_t id;
    return read_from(handle->place.process, &handle->record->id, &id, sizeof id) && id == handle->id;
}

/* Carries out the copies up to number `last` that work on `stream` comes after. */
static void carry_out(CUcontext context, CUstream stream, bool all_streams, uint64_t last) {
    context->last = NULL;
    for (Copy **link = &context->first, *copy; (copy = *link);) {
        bool precedes = copy->stream == stream || (!stream && copy->stream->blocking) || (!copy->stream && stream->blocking);
        if (copy->number > last || !(all_streams || precedes)) {
            link = &copy->next, context->last = copy;
            continue;
        }
        for (size_t row = 0; row < copy->height; row++) {
            char *to = copy->to.bytes + row * copy->to_pitch, *from = copy->from.bytes + row * copy->from_pitch;
            if (!copy->from.process) memcpy(to, from, copy->width);
            else if (!read_from(copy->from.process, from, to, copy->width)) die("mapped memory is gone");
        }
        *link = copy->next;
        free(copy->staged), free(copy);
    }
}

/* Checks one side of a copy, whose `type` is 0 if it is to be inferred. Returns its type, or 0 to refuse it. */
static unsigned resolve(uintptr_t address, size_t span, unsigned type, Place *place, bool *is_pageable) {
    Block *block = block_at(address);
    unsigned actual = block && block->kind != PINNED ? CU_MEMORYTYPE_DEVICE : CU_MEMORYTYPE_HOST;
    *place = (Place){0, (char *)address}, *is_pageable = !block;
    if (type && type != actual) return 0;
    if (!block) return actual;
    if (span > block->size - (address - block->base)) return 0;
    if (actual == CU_MEMORYTYPE_DEVICE && block->context->device != current->device) return 0;
    if (block->kind == MAPPED && block->context != current) return 0;
    if (block->kind == MAPPED && !is_alive(&block->origin)) die("a copy uses the mapping of memory that was freed");
    *place = (Place){block->place.process, (char *)((uintptr_t)block->place.bytes + (address - block->base))};
    return actual;
}

static int enqueue(const CUDA_MEMCPY2D *asked, CUstream stream, bool is_synchronous) {
    ON_STREAM(stream);
    const CopySide *sides[] = {&asked->from, &asked->to};
    unsigned types[2];
    bool pageable[2];
    Place places[2];
    if (!asked->width || !asked->height) return CUDA_SUCCESS;
    for (int s = 0; s < 2; s++) {
        const CopySide *side = sides[s];
        REFUSE(side->type && (side->pitch < asked->width + side->x || side->pitch > INT32_MAX), INVALID_VALUE);
        uintptr_t first = side->type == CU_MEMORYTYPE_HOST ? (uintptr_t)side->host : side->device;
        size_t span = (asked->height - 1) * side->pitch + asked->width;
        types[s] = resolve(first + side->y * side->pitch + side->x, span, side->type, &places[s], &pageable[s]);
        REFUSE(!types[s], INVALID_VALUE);
    }
    if (places[1].process) die("the stand-in cannot write to mapped memory");
    bool within = types[0] == CU_MEMORYTYPE_DEVICE && types[1] == CU_MEMORYTYPE_DEVICE;
    REFUSE(within && asked->height > 1 && (asked->from.pitch | asked->to.pitch) % 16, INVALID_VALUE);
    Copy *copy = malloc(sizeof *copy);
    *copy = (Copy){NULL, ++serial, stream, places[1], places[0], asked->width, asked->height, asked->to.pitch, asked->from.pitch, NULL};
    *(current->last ? &current->last->next : &current->first) = copy, current->last = copy;
    size_t bytes = asked->width * asked->height;
    if (!is_synchronous) {
        counters[COPIES]++;
        counters[BYTES_TO_HOST] += types[1] == CU_MEMORYTYPE_HOST ? bytes : 0;
        counters[BYTES_WITHIN_DEVICE] += within ? bytes : 0;
        counters[UNPINNED_BYTES] += pageable[0] || pageable[1] ? bytes : 0;
    } else if (pageable[0] && types[1] == CU_MEMORYTYPE_DEVICE) {
        copy->from.bytes = copy->staged = memcpy(malloc(bytes), copy->from.bytes, bytes);
    } else if (!within) {
        carry_out(current, stream, false, serial);
    }
    return CUDA_SUCCESS;
}

int cuMemcpy2DAsync_v2(const CUDA_MEMCPY2D *copy, CUstream stream) {
    REFUSE(!copy->from.type || !copy->to.type, INVALID_VALUE);
    return enqueue(copy, stream, false);
}

int cuMemcpyAsync(CUdeviceptr to, CUdeviceptr from, size_t size, CUstream stream) {
    return enqueue(&(CUDA_MEMCPY2D){{.device = from}, {.device = to}, size, 1}, stream, false);
}

int cuMemcpy(CUdeviceptr to, CUdeviceptr from, size_t size) {
    return enqueue(&(CUDA_MEMCPY2D){{.device = from}, {.device = to}, size, 1}, NULL, true);
}

int cuInit(unsigned flags) {
    LOCK;
    const char *visible = getenv("CUDA_VISIBLE_DEVICES");
    REFUSE(flags, INVALID_VALUE);
    REFUSE(!started && visible && !*visible, NO_DEVICE);
    prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
    started = true;
    return CUDA_SUCCESS;
}

int cuGetErrorName(int error, const char **name) {
    *name = error == CUDA_ERROR_INVALID_VALUE ? "CUDA_ERROR_INVALID_VALUE" : NULL;
    return *name ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

int cuDeviceGetCount(int *count) {
    STARTED;
    return *count = DEVICES, CUDA_SUCCESS;
}

int cuDeviceGet(int *device, int ordinal) {
    STARTED;
    REFUSE(ordinal < 0 || ordinal >= DEVICES, INVALID_DEVICE);
    return *device = ordinal, CUDA_SUCCESS;
}

int cuDevicePrimaryCtxRetain(CUcontext *context, int device) {
    STARTED;
    REFUSE(device < 0 || device >= DEVICES, INVALID_DEVICE);
    *context = &primaries[device];
    if (!(*context)->id) (*context)->id = ++serial;
    return CUDA_SUCCESS;
}

int cuDevicePrimaryCtxReset_v2(int device) {
    STARTED;
    carry_out(&primaries[device], NULL, true, serial);
    for (Block *block = blocks; block < blocks_end; block++)
        if (block->kind != VACANT && block->context == &primaries[device]) remove_block(block);
    return primaries[device].id = 0, CUDA_SUCCESS;
}

int cuCtxCreate_v2(CUcontext *context, unsigned flags, int device) {
    STARTED;
    REFUSE(flags || depth == DEPTH - 1, INVALID_VALUE);
    *context = stack[++depth] = malloc(sizeof **context);
    return **context = (struct Context){.id = ++serial, .device = device}, CUDA_SUCCESS;
}

int cuCtxGetId(CUcontext context, unsigned long long *id) {
    STARTED;
    REFUSE(!context && !(context = current), INVALID_CONTEXT);
    REFUSE(!context->id, CONTEXT_IS_DESTROYED);
    return *id = context->id, CUDA_SUCCESS;
}

int cuCtxSetCurrent(CUcontext context) {
    STARTED;
    return current = context, CUDA_SUCCESS;
}

int cuCtxGetCurrent(CUcontext *context) {
    STARTED;
    return *context = current, CUDA_SUCCESS;
}

int cuCtxPushCurrent_v2(CUcontext context) {
    STARTED;
    REFUSE(!context || depth == DEPTH - 1, INVALID_VALUE);
    if (!context->id) die("a context is used after its reset");
    return stack[++depth] = context, CUDA_SUCCESS;
}

int cuCtxPopCurrent_v2(CUcontext *context) {
    STARTED;
    REFUSE(!depth, INVALID_CONTEXT);
    return *context = stack[depth--], CUDA_SUCCESS;
}

int cuThreadExchangeStreamCaptureMode(int *mode) {
    STARTED;
    int before = capture_mode;
    return capture_mode = *mode, *mode = before, CUDA_SUCCESS;
}

int cuCtxSynchronize(void) {
    IN_CONTEXT;
    return carry_out(current, NULL, true, serial), CUDA_SUCCESS;
}

static int allocate(CUdeviceptr *address, size_t size, Kind kind) {
    IN_CONTEXT;
    REFUSE(!size, INVALID_VALUE);
    char *bytes = pages(size, PROT_READ | PROT_WRITE), *base = kind == DEVICE || kind == POOLED ? pages(size, PROT_NONE) : bytes;
    REFUSE(bytes == MAP_FAILED || base == MAP_FAILED, OUT_OF_MEMORY);
    return *address = add_block(kind, (uintptr_t)base, size, (Place){0, bytes})->base, CUDA_SUCCESS;
}

int cuMemAlloc_v2(CUdeviceptr *address, size_t size) { return allocate(address, size, DEVICE); }
int cuMemAllocHost_v2(void **address, size_t size) { return allocate((CUdeviceptr *)address, size, PINNED); }

int cuMemAllocManaged(CUdeviceptr *address, size_t size, unsigned flags) {
    return flags ? allocate(address, size, MANAGED) : CUDA_ERROR_INVALID_VALUE;
}

int cuMemAllocAsync(CUdeviceptr *address, size_t size, CUstream stream) {
    ON_STREAM(stream);
    return allocate(address, size, POOLED);
}

int cuMemFree_v2(CUdeviceptr address) {
    IN_CONTEXT;
    Block *block = block_at(address);
    REFUSE(!block || block->base != address || block->kind == PINNED || block->kind == MAPPED, INVALID_VALUE);
    carry_out(block->context, NULL, true, serial);
    return remove_block(block), CUDA_SUCCESS;
}

int cuMemHostRegister_v2(void *base, size_t size, unsigned flags) {
    IN_CONTEXT;
    REFUSE(!size || flags > 15, INVALID_VALUE);
    REFUSE(block_at((uintptr_t)base), HOST_MEMORY_ALREADY_REGISTERED);
    return add_block(PINNED, (uintptr_t)base, size, (Place){0, base}), CUDA_SUCCESS;
}

int cuPointerGetAttributes(unsigned count, const int *which, void **values, CUdeviceptr address) {
    enum { CONTEXT = 1, MEMORY_TYPE = 2, BUFFER_ID = 7, IS_MANAGED = 8, ORDINAL = 9, RANGE_START = 11, RANGE_SIZE = 12 };
    STARTED;
    const Block *found = block_at(address), *block = found ? found : &(Block){0};
    for (unsigned i = 0; i < count; i++) switch (which[i]) {
        case CONTEXT: *(CUcontext *)values[i] = block->kind == POOLED ? NULL : block->context; break;
        case MEMORY_TYPE: *(unsigned *)values[i] = !found ? 0 : block->kind == PINNED ? CU_MEMORYTYPE_HOST : CU_MEMORYTYPE_DEVICE; break;
        case BUFFER_ID: *(unsigned long long *)values[i] = block->id; break;
        case IS_MANAGED: *(unsigned *)values[i] = block->kind == MANAGED; break;
        case ORDINAL: *(int *)values[i] = found ? block->context->device : -2; break;
        case RANGE_START: *(CUdeviceptr *)values[i] = block->base; break;
        case RANGE_SIZE: *(size_t *)values[i] = block->size; break;
        default: return CUDA_ERROR_INVALID_VALUE;
        }
    return CUDA_SUCCESS;
}

int cuMemGetHandleForAddressRange(void *descriptor, CUdeviceptr base, size_t size, int type, unsigned long long flags) {
    IN_CONTEXT;
    Block *block = block_at(base);
    REFUSE(type != 1 || flags || !block || block->kind != DEVICE || (base | size) % getpagesize(), INVALID_VALUE);
    REFUSE(base != block->base || size < block->size || size - block->size >= (size_t)getpagesize(), INVALID_VALUE);
    REFUSE(base >= MIRROR, INVALID_VALUE);
    if (!block->dma_buf) {
        int file = block->dma_buf = memfd_create("dma-buf", MFD_CLOEXEC);
        if (write(file, block->place.bytes, size) != (ssize_t)size) die("no memory for a dma-buf");
        mmap(block->place.bytes, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, file, 0);
    }
    return *(int *)descriptor = dup(block->dma_buf), counters[EXPORTS]++, CUDA_SUCCESS;
}

int cuStreamCreate(CUstream *stream, unsigned flags) {
    IN_CONTEXT;
    REFUSE(flags > CU_STREAM_NON_BLOCKING, INVALID_VALUE);
    *stream = malloc(sizeof **stream);
    return **stream = (struct Stream){current->id, !flags}, CUDA_SUCCESS;
}

int cuStreamQuery(CUstream stream) {
    ON_STREAM(stream);
    for (Copy *copy = current->first; copy; copy = copy->next) REFUSE(copy->stream == stream, NOT_READY);
    return CUDA_SUCCESS;
}

int cuStreamSynchronize(CUstream stream) {
    ON_STREAM(stream);
    return carry_out(current, stream, false, serial), CUDA_SUCCESS;
}

int cuEventCreate(CUevent *event, unsigned flags) {
    IN_CONTEXT;
    REFUSE(flags > 7, INVALID_VALUE);
    *event = malloc(sizeof **event);
    return **event = (struct Event){.owner = current, .context = current->id}, CUDA_SUCCESS;
}

int cuEventRecord(CUevent event, CUstream stream) {
    ON_STREAM(stream);
    REFUSE(event->context != current->id, INVALID_HANDLE);
    return event->stream = stream, event->after = serial, event->queries = 0, CUDA_SUCCESS;
}

int cuEventQuery(CUevent event) {
    STARTED;
    REFUSE(event->context != event->owner->id, INVALID_HANDLE);
    if (capture_mode != RELAXED_CAPTURE) die("this query would spoil the capture of a graph in another thread");
    REFUSE(event->queries++ < LATE_QUERIES, NOT_READY);
    return carry_out(event->owner, event->stream, false, event->after), CUDA_SUCCESS;
}

int cuIpcGetMemHandle(CUipcMemHandle *bytes, CUdeviceptr base) {
    IN_CONTEXT;
    Block *block = block_at(base);
    REFUSE(!block || block->base != base || block->kind != DEVICE, INVALID_VALUE);
    REFUSE(block->context != current, INVALID_CONTEXT);
    Handle handle = {{getpid(), block->place.bytes}, base, block->size, block->id, block, current->device};
    _Static_assert(sizeof handle <= sizeof *bytes, "a handle has room");
    *bytes = (CUipcMemHandle){0};
    return memcpy(bytes, &handle, sizeof handle), CUDA_SUCCESS;
}

int cuIpcOpenMemHandle_v2(CUdeviceptr *address, CUipcMemHandle bytes, unsigned flags) {
    IN_CONTEXT;
    Handle handle;
    memcpy(&handle, &bytes, sizeof handle);
    REFUSE(flags != CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS, INVALID_VALUE);
    REFUSE(handle.place.process == getpid(), INVALID_CONTEXT);
    REFUSE(!is_alive(&handle), INVALID_HANDLE);
    REFUSE(handle.device != current->device, PEER_ACCESS_UNSUPPORTED);
    for (Block *old = blocks; old < blocks_end; old++) {
        if (old->kind != MAPPED || old->place.process != handle.place.process) continue;
        REFUSE(old->context != current, INVALID_CONTEXT);
        if (old->origin.id == handle.id) return old->opens++, *address = old->base, CUDA_SUCCESS;
        REFUSE(old->origin.base < handle.base + handle.size && handle.base < old->origin.base + old->size, ALREADY_MAPPED);
    }
    uintptr_t base = handle.base < MIRROR ? (uintptr_t)pages(handle.size, PROT_NONE) : MIRROR + MIRROR_BYTES;
    while (base > MIRROR && block_at(base)) base += MIRROR_BYTES;
    Block *block = add_block(MAPPED, base, handle.size, handle.place);
    block->origin = handle, block->opens = 1, counters[MAPS]++, counters[MAPPED_NOW]++;
    return *address = base, CUDA_SUCCESS;
}

int cuIpcCloseMemHandle(CUdeviceptr base) {
    IN_CONTEXT;
    Block *block = block_at(base);
    if (!block || block->base != base || block->kind != MAPPED || block->context != current) die("no such mapping to close");
    if (!--block->opens) remove_block(block);
    return CUDA_SUCCESS;
}

uint64_t stand_in_count(Counter counter) {
    LOCK;
    return counters[counter];
}

/* The device address of the process's own memory at `address`. */
uintptr_t stand_in_mirror(uintptr_t address) {
    LOCK;
    if (!block_at(MIRROR)) {
        CUcontext primary;
        if (cuInit(0) || cuDevicePrimaryCtxRetain(&primary, 0)) die("there is no device");
        add_block(DEVICE, MIRROR, MIRROR_BYTES, (Place){0})->context = primary;
    }
    return MIRROR + address;
}
