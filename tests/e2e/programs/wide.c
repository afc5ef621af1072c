/* For LD_PRELOAD in the ranks: the machine seems to have 128 cores, so that Weft takes the paths of a large node that is
 * not oversubscribed. Weft asks the kernel for its affinity without the C library, so a seccomp filter traps that call. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <ucontext.h>
#include <unistd.h>

enum { CORES = 128 };

#if defined __x86_64__
#define ARGUMENT(context, n) ((context)->uc_mcontext.gregs[(n) == 1 ? REG_RSI : REG_RDX])
#define RESULT(context) ((context)->uc_mcontext.gregs[REG_RAX])
#else
#define ARGUMENT(context, n) ((context)->uc_mcontext.regs[n])
#define RESULT(context) ((context)->uc_mcontext.regs[0])
#endif

long sysconf(int name) { return name == _SC_NPROCESSORS_ONLN ? CORES : ((long (*)(int))dlsym(RTLD_NEXT, "sysconf"))(name); }

static void answer_affinity(int, siginfo_t *, void *saved) {
    ucontext_t *context = saved;
    size_t room = ARGUMENT(context, 1), bytes = room < CORES / 8 ? room : CORES / 8;
    memset((void *)ARGUMENT(context, 2), 0xff, bytes);
    RESULT(context) = bytes;
}

__attribute__((constructor)) static void seem_wide(void) {
    struct sock_filter steps[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0), BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_sched_getaffinity, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_TRAP), BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)};
    sigaction(SIGSYS, &(struct sigaction){.sa_sigaction = answer_affinity, .sa_flags = SA_SIGINFO}, NULL);
    if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) || prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){4, steps})) abort();
}
