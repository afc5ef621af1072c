/* The accelerator in the file SOUND_PLUGIN, with the one flaw that FLAW names. `weft conform` must find each. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <weft_accelerator.h>

static WeftAcceleratorTable sound, flawed;

static bool has(const char *flaw) { return !strcmp(getenv("FLAW"), flaw); }

static WeftStatus classify(void *state, size_t address, WeftAllocation *found, WeftCause *cause) {
    WeftStatus status = sound.classify(state, address, found, cause);
    if (status == WEFT_REFUSED && has("claims_the_host")) return *found = (WeftAllocation){1, address, 1, 1}, WEFT_DONE;
    if (status == WEFT_DONE && has("knows_only_first_bytes") && address != found->base) return WEFT_REFUSED;
    if (status == WEFT_DONE && has("id_is_the_address")) found->id = found->base;
    return status;
}

static WeftStatus copy(void *state, uint64_t device, WeftDirection direction, const WeftRows *copies, size_t count,
                       uint64_t *event, WeftCause *cause) {
    WeftRows first = copies[0];
    if (has("touches_the_device")) memcpy(first.to, first.from, first.width);
    if (has("needs_the_first_thread") && gettid() != getpid()) return strcpy((char *)cause->text, "no context"), WEFT_FAILED;
    if (has("copies_whole_words") && first.width > 4) first.width &= ~3UL;
    if (has("ignores_the_pitch")) first.to_pitch = first.width;
    bool is_whole = count > 1 && !has("drops_later_copies");
    return sound.copy(state, device, direction, is_whole ? copies : &first, is_whole ? count : 1, event, cause);
}

static WeftStatus test(void *state, uint64_t device, uint64_t event, WeftCause *cause) {
    return has("ends_early") ? WEFT_DONE : has("never_ends") ? WEFT_BUSY : sound.test(state, device, event, cause);
}

static WeftStatus share(void *state, const WeftAllocation *allocation, uint8_t *handle, size_t *length, WeftCause *cause) {
    static uint8_t kept[WEFT_MAX_HANDLE];
    static size_t kept_base, kept_length;
    if (!has("keeps_handles_by_address") || allocation->base != kept_base) {
        WeftStatus status = sound.share(state, allocation, kept, &kept_length, cause);
        if (status != WEFT_DONE) return status;
        kept_base = allocation->base;
    }
    memcpy(handle, kept, *length = kept_length);
    return WEFT_DONE;
}

static WeftStatus map(void *state, uint64_t device, const uint8_t *handle, size_t length, size_t *base, WeftCause *cause) {
    WeftStatus status = sound.map(state, device, handle, length, base, cause);
    if (has("maps_askew")) *base += 1;
    return status;
}

static WeftStatus export_to_card(void *state, const WeftAllocation *allocation, int *descriptor, size_t *offset, WeftCause *cause) {
    WeftStatus status = sound.export_to_card(state, allocation, descriptor, offset, cause);
    if (has("exports_askew")) *offset = allocation->base;
    return status;
}

const WeftAcceleratorTable *weft_accelerator_v1(void) {
    const WeftAcceleratorTable *(*entry)(void) = dlsym(dlopen(getenv("SOUND_PLUGIN"), RTLD_NOW), "weft_accelerator_v1");
    flawed = sound = *entry();
    flawed.classify = classify, flawed.copy = copy, flawed.test = test;
    flawed.share = share, flawed.map = map, flawed.export_to_card = export_to_card;
    if (has("lacks_test")) flawed.test = NULL;
    /* This one is no flaw. */
    if (has("has_only_the_required_calls")) flawed.size = offsetof(WeftAcceleratorTable, pin);
    return &flawed;
}
