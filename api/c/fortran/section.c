#include "section.h"

#include <stdbool.h>
#include <stdint.h>

#define MARK ((uintptr_t)0xa5ec << 48)
/* CFI_type_other. */
#define OTHER_TYPE (-1)

/* What gfortran passes since version 8. */
typedef struct {
    void *base;
    ptrdiff_t offset;
    size_t element;
    int version;
    signed char rank, type;
    short attribute;
    ptrdiff_t span;
    struct {
        ptrdiff_t stride, lower, upper;
    } dimensions[];
} Native;

/* gfortran's CFI_cdesc_t, which it passes to a procedure that is bound to C. Its header comes only with that compiler. */
typedef struct {
    void *base;
    size_t element;
    int version;
    signed char rank, attribute;
    short type;
    struct {
        ptrdiff_t lower, count, stride;
    } dimensions[];
} Standard;

static void *address(Section *section) {
    bool has_gaps = false;
    size_t bytes = section->element;
    for (size_t i = 0; i < section->rank; i++) {
        ptrdiff_t count = section->dimensions[i].count;
        /* The array is empty, or of assumed size. */
        if (count <= 0) return section->base;
        has_gaps |= count > 1 && (size_t)section->dimensions[i].stride != bytes;
        bytes *= count;
    }
    return has_gaps ? (void *)((uintptr_t)section | MARK) : section->base;
}

void *from_gfortran(void *descriptor, Section *section) {
    const Native *array = descriptor;
    section->base = array->base, section->element = array->element, section->rank = array->base ? array->rank : 0;
    for (size_t i = 0; i < section->rank; i++) {
        section->dimensions[i].count = array->dimensions[i].upper - array->dimensions[i].lower + 1;
        section->dimensions[i].stride = array->dimensions[i].stride * array->element;
    }
    return address(section);
}

void *from_c_descriptor(void *descriptor, Section *section) {
    const Standard *array = descriptor;
    /* For a scalar of CLASS(t), gfortran 15 describes its own pair of pointers in place of the object. A marked section
     * of rank 0 has the call refused. */
    if (array->rank == 0 && array->type == OTHER_TYPE && array->element == 2 * sizeof(void *)) {
        section->rank = 0;
        return (void *)((uintptr_t)section | MARK);
    }
    section->base = array->base, section->element = array->element, section->rank = array->base ? array->rank : 0;
    for (size_t i = 0; i < section->rank; i++) {
        section->dimensions[i].count = array->dimensions[i].count;
        section->dimensions[i].stride = array->dimensions[i].stride;
    }
    return address(section);
}
