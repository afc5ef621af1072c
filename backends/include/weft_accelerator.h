/* The C table between Weft's core and an accelerator; writing-an-accelerator.md has its rules.
 * Written by cbindgen from backends/src/accelerator/table.rs. To renew it: UPDATE_HEADER=1 cargo test -p weft-conformance header */
#ifndef WEFT_ACCELERATOR_H
#define WEFT_ACCELERATOR_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include "weft_backend.h"

// The version of the table that the symbol `weft_accelerator_v1` gives.
#define WEFT_ACCELERATOR_VERSION 1

// The most bytes of the handle of a shared allocation.
#define WEFT_MAX_HANDLE 256

// The bytes of a `Cause`.
#define WEFT_CAUSE_BYTES 512

// Which sides of a copy are device memory.
enum WeftDirection
#if defined(__cplusplus) || __STDC_VERSION__ >= 202311L
  : uint32_t
#endif // defined(__cplusplus) || __STDC_VERSION__ >= 202311L
 {
    // Only the destination.
    WEFT_DIRECTION_TO_DEVICE = 1,
    // Only the source.
    WEFT_DIRECTION_TO_HOST = 2,
    // Both.
    WEFT_DIRECTION_WITHIN_DEVICE = 3,
};
#ifndef __cplusplus
#if __STDC_VERSION__ >= 202311L
typedef enum WeftDirection WeftDirection;
#else
typedef uint32_t WeftDirection;
#endif // __STDC_VERSION__ >= 202311L
#endif // __cplusplus

// Where a call that answers `FAILED` says why.
typedef struct {
    // UTF-8, ending with a zero byte.
    uint8_t text[WEFT_CAUSE_BYTES];
} WeftCause;

// One allocation of memory that the host must not touch.
typedef struct {
    // The accelerator's own name for where it lies, such as a context. Never 0. One copy reaches any allocations that
    // have the same.
    uint64_t device;
    // Its first address.
    size_t base;
    // Its bytes.
    size_t length;
    // No other allocation of this process ever has the same, not even a later one at this address.
    uint64_t id;
} WeftAllocation;

// A copy of equal rows, which may lie anywhere within their allocations. The two sides do not overlap.
typedef struct {
    // The first byte of the destination.
    uint8_t *to;
    // The first byte of the source.
    const uint8_t *from;
    // The bytes of a row; never 0.
    size_t width;
    // How many rows there are; never 0.
    size_t count;
    // The distance between the starts of the destination's rows; at least `width`.
    size_t to_pitch;
    // The same for the source.
    size_t from_pitch;
} WeftRows;

// An accelerator. The calls up to `test` are required; any of the rest may be null. Any thread may make any call, at
// the same time as others, and its state in the driver is afterwards as it was before. Each call's comment ends with
// the answers that it may give. Any may also answer `FAILED`, after writing to `cause`.
typedef struct {
    // The bytes of this structure, as the accelerator was compiled.
    uint32_t size;
    // `ACCELERATOR_VERSION`.
    uint32_t version;
    // What logs and errors call it.
    const char *name;
    // The accelerator's own version.
    const char *release;
    // The MPI standard's memory allocation kinds that it serves, with commas between. The first has no restrictor.
    const char *kinds;
    // Binds to the driver, without starting it, and stores the state that every other call is given. `driver` is the
    // file of it that the program has loaded, or null. It is called once, and nothing is ever closed. `DONE`.
    WeftStatus (*open)(const char *driver, void **state, WeftCause *cause);
    // Starts the driver, and stores how many devices there are. `DONE`.
    WeftStatus (*count_devices)(void *state, uint32_t *count, WeftCause *cause);
    // Finds the allocation that holds an address, without starting the driver. `DONE`; or `REFUSED` for any other
    // address, which includes the host's pinned memory.
    WeftStatus (*classify)(void *state, size_t address, WeftAllocation *found, WeftCause *cause);
    // Allocates memory on a `device`, or on the first one if that is 0. `DONE`.
    WeftStatus (*allocate)(void *state, uint64_t device, size_t length, WeftAllocation *made, WeftCause *cause);
    // Frees what `allocate` has made. `DONE`.
    WeftStatus (*free)(void *state, const WeftAllocation *made, WeftCause *cause);
    // Starts `count` copies, at least one, and stores an event that stands for all of them. They come after the work
    // that the program has left to the driver's default queue. The host's side need not be pinned. `DONE`.
    WeftStatus (*copy)(void *state,
                       uint64_t device,
                       WeftDirection direction,
                       const WeftRows *copies,
                       size_t count,
                       uint64_t *event,
                       WeftCause *cause);
    // `DONE` if the event's copies have ended, which frees it; or `BUSY`.
    WeftStatus (*test)(void *state, uint64_t device, uint64_t event, WeftCause *cause);
    // Makes copies to and from these pages of the host's faster. They are never freed. `DONE`, or `REFUSED`.
    WeftStatus (*pin)(void *state, uint64_t device, uint8_t *base, size_t length, WeftCause *cause);
    // Writes a handle of at most `MAX_HANDLE` bytes, and its length, with which another process of this machine maps the
    // allocation. It is called for each message, and first waits for the work that a copy would come after. `DONE`, or
    // `REFUSED`.
    WeftStatus (*share)(void *state, const WeftAllocation *allocation, uint8_t *handle, size_t *length, WeftCause *cause);
    // Maps another process's allocation for copies on `device`, and stores its first address. `DONE`, or `REFUSED`.
    WeftStatus (*map)(void *state, uint64_t device, const uint8_t *handle, size_t length, size_t *base, WeftCause *cause);
    // Undoes `map`. The owner may have freed the memory, and the program may have reset the device. `DONE`.
    WeftStatus (*unmap)(void *state, uint64_t device, size_t base, WeftCause *cause);
    // Opens an allocation to a network card: stores a dma-buf descriptor, which the caller closes, and the offset of
    // the allocation in it. `DONE`, or `REFUSED`.
    WeftStatus (*export_to_card)(void *state,
                                 const WeftAllocation *allocation,
                                 int *descriptor,
                                 size_t *offset,
                                 WeftCause *cause);
} WeftAcceleratorTable;


#ifdef __cplusplus
extern "C"
#endif
/* The one symbol that a plugin exports. The table must last for ever. */
__attribute__((visibility("default"))) const WeftAcceleratorTable *weft_accelerator_v1(void);

#endif
