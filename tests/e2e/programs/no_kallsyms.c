/* For LD_PRELOAD: the kernel seems to have no symbols. As libfabric loads, its `verbs` searches them for GPU support,
 * whichever provider is wanted. That takes each rank longer than most tests do. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>
#include <string.h>

FILE *fopen(const char *path, const char *mode) {
    typeof(&fopen) next = dlsym(RTLD_NEXT, "fopen");
    return next(strcmp(path, "/proc/kallsyms") == 0 ? "/dev/null" : path, mode);
}
