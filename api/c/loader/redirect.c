/* Gives a process Weft's library whenever it asks the dynamic loader for another MPI's.
 *
 * mpiexec and `weft exec` name this file in LD_AUDIT (see rtld-audit(7)). That outranks a run path, holds for a library
 * that is loaded later, and loads nothing into a process that uses no MPI. It is built without a C library, which would be
 * a second copy in each process, and the wrong one for a program that brings its own loader. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <link.h>
#include <stdbool.h>
#include <stddef.h>
#include <sys/syscall.h>

#define LENGTH(array) (sizeof(array) / sizeof *(array))
#define ROOM 4096

/* What a program asks for, and which of Weft's libraries has all of that. */
static const struct {
    const char *asked, *given;
} libraries[] = {
    {"libmpi_abi.so.1", "libmpi_abi.so.1"},
    {"libmpifort_abi.so.1", "libmpifort_abi.so.1"},
    {"libmpi.so.12", "libmpi.so.12"},
    {"libmpich.so.12", "libmpi.so.12"},
    {"libmpifort.so.12", "libmpifort.so.12"},
    {"libmpichfort.so.12", "libmpifort.so.12"},
    {"libmpicxx.so.12", "libmpicxx.so.12"},
    {"libmpichcxx.so.12", "libmpicxx.so.12"},
    {"libmpi.so.40", "libmpi.so.40"},
    {"libmpi_mpifh.so.40", "libmpi_mpifh.so.40"},
    {"libmpi_usempi.so.40", "libmpi_mpifh.so.40"},
    {"libmpi_usempi_ignore_tkr.so.40", "libmpi_mpifh.so.40"},
    {"libmpi_usempif08.so.40", "libmpi_mpifh.so.40"},
    {"libmpi_cxx.so.40", "libmpi_cxx.so.40"},
};

static char **environment;
/* Weft's lib/ with its slash, and then the name of the latest library that was given. */
static char answer[ROOM], *answer_name;

static long call(long number, long a, const void *b, const void *c, long d) {
#if defined __x86_64__
    register long fourth __asm__("r10") = d;
    __asm__ volatile("syscall" : "+a"(number) : "D"(a), "S"(b), "d"(c), "r"(fourth) : "rcx", "r11", "memory");
    return number;
#elif defined __aarch64__
    register long x8 __asm__("x8") = number, x0 __asm__("x0") = a, x3 __asm__("x3") = d;
    register const void *x1 __asm__("x1") = b, *x2 __asm__("x2") = c;
    __asm__ volatile("svc 0" : "+r"(x0) : "r"(x8), "r"(x1), "r"(x2), "r"(x3) : "memory");
    return x0;
#endif
}

/* ---- Strings ---- */

/* What follows `prefix`, if `text` starts with it. */
static const char *after(const char *text, const char *prefix) {
    while (*prefix && *text == *prefix) text++, prefix++;
    return *prefix ? NULL : text;
}

static const char *last_after(const char *text, const char *part) {
    const char *found = NULL;
    for (; text && *text; text++) found = after(text, part) ?: found;
    return found;
}

/* Each of these returns the end of what it has written. */
static char *put(char *to, const char *text) {
    while ((*to = *text++)) to++;
    return to;
}

static char *put_number(char *to, size_t number) {
    if (number >= 10) to = put_number(to, number / 10);
    return put(to, (char[]){'0' + number % 10, 0});
}

static const char *variable(const char *name_and_sign) {
    for (char **entry = environment; *entry; entry++)
        if (after(*entry, name_and_sign)) return after(*entry, name_and_sign);
    return "";
}

/* ---- Redirecting ---- */

__attribute__((constructor)) static void start(int count, char **words, char **variables) {
    (void)count, (void)words, environment = variables;
    const char *item = variable("LD_AUDIT=");
    for (size_t length = 0; item[length] && length < ROOM - 64;) {
        if (after(item + length, "weft/redirect.so")) answer_name = answer + length;
        if (answer_name) return;
        answer[length] = item[length];
        if (item[length++] == ':') item += length, length = 0;
    }
}

unsigned la_version(unsigned version) { return version < LAV_CURRENT ? version : LAV_CURRENT; }

/* Also takes a longer version, and the tag in libmpi-3f2a.so.40 that a wheel or Debian adds. */
static const char *replacement(const char *path) {
    for (size_t i = 0; i < LENGTH(libraries); i++) {
        const char *name = last_after(path, "/") ?: path, *asked = libraries[i].asked;
        while (*asked != '.' && *name == *asked) name++, asked++;
        if (*asked == '.' && *name == '-')
            while (*name && *name != '.') name++;
        name = after(name, asked);
        if (name && (!*name || *name == '.')) return libraries[i].given;
    }
    return NULL;
}

/* The replacement for the file at the end of a chain of links. */
static const char *replacement_of_target(const char *path) {
    char link[64], target[ROOM];
    long file = call(SYS_openat, AT_FDCWD, path, (void *)(O_PATH | O_CLOEXEC), 0);
    if (file < 0) return NULL;
    put_number(put(link, "/proc/self/fd/"), file);
    long length = call(SYS_readlinkat, AT_FDCWD, link, target, sizeof target - 1);
    call(SYS_close, file, NULL, NULL, 0);
    target[length < 0 ? 0 : length] = 0;
    return replacement(target);
}

char *la_objsearch(const char *path, uintptr_t *requester, unsigned stage) {
    /* The C library that this process has been given. */
    static const char *family;
    (void)requester;
    const char *name = last_after(path, "/") ?: path;
    if (stage != LA_SER_ORIG || !answer_name || !after(name, "libmpi")) return (char *)path;
    const char *given = replacement(name), *version = after(name, "libmpi.so");
    if (!given && name != path) given = replacement_of_target(path);
    /* Whoever opens a bare libmpi.so has an MPI already, or finds out which ABI it got, as mpi4py does. */
    if (!given && version && !*version) given = family ?: "libmpi.so.12";
    if (!given) return (char *)path;
    put(answer_name, given);
    if (call(SYS_faccessat, AT_FDCWD, answer, NULL, 0)) return (char *)path;
    if (after(given, "libmpi.so") || after(given, "libmpi_abi.so")) family = given;
    return answer;
}

/* ---- Thread-local storage ----
 *
 * With an auditor, glibc lays out each thread's storage before it has seen the program's libraries, and then refuses one
 * that needs much, such as jemalloc or ThreadSanitizer's. Such a process is started again, with room reserved. None of its
 * code has run yet. */

#define TUNABLE "glibc.rtld.optional_static_tls="

static bool has_started;

void la_activity(uintptr_t *head, unsigned state) { (void)head, has_started |= state == LA_ACT_CONSISTENT; }

/* The command is the kernel's, since `argv` lacks the loader's own words where that was run as a program. */
static void execute_again(char **variables) {
    static char command[1 << 18], program[ROOM];
    long file = call(SYS_openat, AT_FDCWD, "/proc/self/cmdline", (void *)(O_RDONLY | O_CLOEXEC), 0);
    long length = call(SYS_read, file, command, (void *)sizeof command, 0), count = 0;
    call(SYS_close, file, NULL, NULL, 0);
    if (length <= 0 || length == sizeof command) return;
    for (long i = 0; i < length; i++) count += !command[i];
    char *words[count + 1], **next = words;
    for (long i = 0; i < length; i++)
        if (!i || !command[i - 1]) *next++ = command + i;
    words[count] = NULL;
    /* By the program's own name, which `ps` then shows. */
    if (call(SYS_readlinkat, AT_FDCWD, "/proc/self/exe", program, sizeof program - 1) > 0)
        call(SYS_execve, (long)program, words, variables, 0);
}

static void start_again(size_t room) {
    size_t count = 0, kept = 0;
    const char *tunables = variable("GLIBC_TUNABLES=");
    while (environment[count]) count++;
    char *variables[count + 2], setting[ROOM];
    if (last_after(tunables, "") > tunables + ROOM - 128) return;
    put_number(put(put(put(put(setting, "GLIBC_TUNABLES="), tunables), *tunables ? ":" : ""), TUNABLE), room);
    for (size_t i = 0; i < count; i++)
        if (!after(environment[i], "GLIBC_TUNABLES=")) variables[kept++] = environment[i];
    variables[kept] = setting, variables[kept + 1] = NULL;
    execute_again(variables);
}

unsigned la_objopen(struct link_map *library, Lmid_t space, uintptr_t *cookie) {
    /* The least that glibc keeps spare. */
    enum { SPARE = 1024 };
    static size_t needed;
    (void)space, (void)cookie;
    /* The program's own storage is laid out in time. A program that valgrind runs would leave it by starting again. */
    if (has_started || !*library->l_name || last_after(variable("LD_PRELOAD="), "vgpreload")) return 0;
    const ElfW(Ehdr) *file = (void *)library->l_addr;
    /* A library that was linked for a fixed address has no header there. */
    if (call(SYS_mincore, library->l_addr, (void *)1, (char[1]){0}, 0) || !after((char *)file, ELFMAG)) return 0;
    const ElfW(Phdr) *segments = (void *)(library->l_addr + file->e_phoff);
    for (int i = 0; i < file->e_phnum; i++)
        if (segments[i].p_type == PT_TLS) needed += segments[i].p_memsz + segments[i].p_align;
    size_t reserved = 0;
    for (const char *digit = last_after(variable("GLIBC_TUNABLES="), TUNABLE) ?: ""; *digit >= '0' && *digit <= '9'; digit++)
        reserved = 10 * reserved + (*digit - '0');
    if (needed > reserved + SPARE) start_again(needed + 16 * SPARE);
    return 0;
}
