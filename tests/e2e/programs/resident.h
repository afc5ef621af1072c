#pragma once
#include <stdio.h>

/* The memory that this process holds, in KiB, with shared pages split among their users and files left out. */
static inline long resident_kib(void) {
    long total = 0, kib;
    char line[256];
    FILE *file = fopen("/proc/self/smaps_rollup", "r");
    while (fgets(line, sizeof line, file))
        if (sscanf(line, "Pss_Anon: %ld", &kib) == 1 || sscanf(line, "Pss_Shmem: %ld", &kib) == 1) total += kib;
    fclose(file);
    return total;
}
