/* Closes two libfabric endpoints that are still sending to each other. Nothing of Weft is in it, so a crash is the provider's.
 * Exits with 0 if both processes come through `fi_close`. */
#include <rdma/fi_cm.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#define must(call) ((call) < 0 ? (fprintf(stderr, "%s failed\n", #call), exit(2)) : (void)0)

enum { MESSAGES = 1000, BYTES = 16384 };

static void talk_and_close(int line) {
    static char data[BYTES], own[256], other[256];
    static struct fi_context2 contexts[2 * MESSAGES];
    struct fi_info *hints = fi_allocinfo(), *info;
    struct fid_fabric *fabric;
    struct fid_domain *domain;
    struct fid_av *av;
    struct fid_cq *cq;
    struct fid_ep *ep;
    struct fi_cq_entry entry;
    size_t length = sizeof own;
    fi_addr_t peer;
    hints->caps = FI_MSG, hints->mode = FI_CONTEXT | FI_CONTEXT2, hints->ep_attr->type = FI_EP_RDM;
    must(fi_getinfo(FI_VERSION(1, 17), NULL, NULL, 0, hints, &info));
    must(fi_fabric(info->fabric_attr, &fabric, NULL));
    must(fi_domain(fabric, info, &domain, NULL));
    must(fi_av_open(domain, &(struct fi_av_attr){0}, &av, NULL));
    must(fi_cq_open(domain, &(struct fi_cq_attr){.format = FI_CQ_FORMAT_CONTEXT}, &cq, NULL));
    must(fi_endpoint(domain, info, &ep, NULL));
    must(fi_ep_bind(ep, &av->fid, 0));
    must(fi_ep_bind(ep, &cq->fid, FI_SEND | FI_RECV));
    must(fi_enable(ep));
    must(fi_getname(&ep->fid, own, &length));
    must(write(line, own, length));
    must(read(line, other, length));
    must(fi_av_insert(av, other, 1, &peer, 0, NULL));
    for (int i = 0; i < 64; i++) must(fi_recv(ep, malloc(BYTES), BYTES, NULL, FI_ADDR_UNSPEC, &contexts[MESSAGES + i]));
    must(fi_send(ep, data, 8, NULL, peer, &contexts[0]));
    for (int ended = 0; ended < 2;) ended += fi_cq_read(cq, &entry, 1) == 1;
    for (int i = 1; i <= 16; i++) must(fi_send(ep, data, BYTES, NULL, peer, &contexts[i]));
    must(write(line, own, 1));
    must(read(line, other, 1));
    must(fi_close(&ep->fid));
}

int main(void) {
    int lines[2], status, failures = 0;
    must(socketpair(AF_UNIX, SOCK_STREAM, 0, lines));
    for (int side = 0; side < 2; side++)
        if (fork() == 0) alarm(60), talk_and_close(lines[side]), _exit(0);
    while (wait(&status) > 0) {
        if (WIFSIGNALED(status)) printf("killed by signal %d\n", WTERMSIG(status));
        failures += status != 0;
    }
    return failures != 0;
}
