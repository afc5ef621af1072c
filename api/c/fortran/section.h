/* From the descriptor of an array to the address that a C function is given. A contiguous array gives its first element.
 * One with gaps gives a marked pointer to its Section, which api/c/src/argument/section.rs reads during the call. */
#include <stddef.h>

typedef struct {
    void *base;
    size_t element, rank;
    struct {
        ptrdiff_t count, stride; /* in bytes */
    } dimensions[15];
} Section;

/* Both kinds of descriptor start with this address. */
static inline void *first_element(void *descriptor) { return *(void **)descriptor; }

__attribute__((visibility("hidden"))) void *from_gfortran(void *descriptor, Section *section);
__attribute__((visibility("hidden"))) void *from_c_descriptor(void *descriptor, Section *section);
