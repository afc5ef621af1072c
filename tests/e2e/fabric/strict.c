/* A libfabric.so.1 whose one provider, "strict", makes the demands of real network cards, and aborts if one is not met.
 *
 * It demands FI_CONTEXT2 and FI_MR_LOCAL, _VIRT_ADDR, _ALLOCATED, _PROV_KEY and _ENDPOINT. It offers two cards and
 * nothing to sleep on, is often busy, and reverses completions. The library that $REAL_LIBFABRIC names moves the bytes.
 * With $STRICT_VERBS it passes for `verbs;ofi_rxm` of 1.20, and takes any file that can be mapped for a dma-buf.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <rdma/fabric.h>
#include <rdma/fi_atomic.h>
#include <rdma/fi_errno.h>
#include <rdma/fi_rma.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#define demand(condition) ((condition) ? (void)0 : (fprintf(stderr, "strict: not met: %s\n", #condition), abort()))
#define REAL(name) ((typeof(&name))dlsym(dlopen(getenv("REAL_LIBFABRIC"), RTLD_NOW), #name))
/* Gives an object a copy of its table of calls, and keeps the original. */
#define TAKE_OVER(table, original) static typeof(*(table)) original##_copy; original = original##_copy = *(table), (table) = &original##_copy

enum { MEMORY_MODES = FI_MR_LOCAL | FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY | FI_MR_ENDPOINT };

static struct fi_info *real_info;
static struct fi_ops_fabric fabric_calls;
static struct fi_ops_domain domain_calls;
static struct fi_ops_mr mr_calls;
static struct fi_ops_cq cq_calls;
static struct fi_ops_msg message_calls;
static struct fi_ops_rma rma_calls;
static struct fi_ops_atomic atomic_calls;
static int posts, regions;

typedef struct {
    struct fid_mr mr, *real;
    const char *base;
    size_t length;
    uint64_t access;
    bool bound;
    char *mapped; /* where the host has the bytes of a dma-buf */
} Region;

/* A key holds its region's base, so that the initiator can turn an address into the offset that lies underneath. */
static uint64_t offset(uint64_t address, uint64_t key) {
    demand(key != FI_KEY_NOTAVAIL && address >= key >> 16);
    return address - (key >> 16);
}

static int region_close(struct fid *fid) {
    Region *region = (Region *)fid;
    regions--;
    if (region->mapped) munmap(region->mapped, region->length);
    region->length = 0;
    return fi_close(&region->real->fid);
}

static int region_bind(struct fid *fid, struct fid *to, uint64_t flags) {
    ((Region *)fid)->bound = to->fclass == FI_CLASS_EP && !flags;
    return 0;
}

static int region_control(struct fid *fid, int command, void *) {
    Region *region = (Region *)fid;
    demand(command == FI_ENABLE && region->bound);
    region->mr.key = fi_mr_key(region->real);
    region->mr.mem_desc = region;
    return 0;
}

static int add_region(struct fid *fid, const char *base, size_t length, uint64_t access, char *mapped, struct fid_mr **mr) {
    static struct fi_ops calls = {.size = sizeof calls, .close = region_close, .bind = region_bind, .control = region_control};
    static uint16_t count;
    Region *region = malloc(sizeof *region);
    *region = (Region){{.fid.ops = &calls, .key = FI_KEY_NOTAVAIL}, NULL, base, length, access, false, mapped};
    *mr = &region->mr;
    regions++;
    return mr_calls.reg(fid, mapped ? mapped : base, length, access, 0, (uint64_t)base << 16 | count++, 0, &region->real, NULL);
}

static int region_open(struct fid *fid, const void *base, size_t length, uint64_t access, uint64_t, uint64_t, uint64_t,
                       struct fid_mr **mr, void *) {
    return add_region(fid, base, length, access, NULL, mr);
}

static int dma_buf_open(struct fid *fid, const struct fi_mr_attr *attributes, uint64_t flags, struct fid_mr **mr) {
    const struct { int file; uint64_t offset; size_t length; char *origin; } *buffer = (const void *)attributes->mr_iov;
    demand(getenv("STRICT_VERBS") && flags == 1ULL << 40 && attributes->iov_count == 1);
    char *mapped = mmap(NULL, buffer->length, PROT_READ | PROT_WRITE, MAP_SHARED, buffer->file, buffer->offset);
    demand(mapped != MAP_FAILED);
    return add_region(fid, buffer->origin + buffer->offset, buffer->length, attributes->access, mapped, mr);
}

static void covers(const Region *region, const char *base, size_t length, uint64_t access) {
    demand(region && region->base <= base && base + length <= region->base + region->length);
    demand(region->access & access);
}

static bool is_busy(void *context) {
    demand(context);
    memset(context, 0xee, sizeof(struct fi_context2));
    return ++posts % 7 == 0;
}

static ssize_t receive(struct fid_ep *ep, void *base, size_t length, void *desc, fi_addr_t from, void *context) {
    covers(desc, base, length, FI_RECV);
    return is_busy(context) ? -FI_EAGAIN : message_calls.recv(ep, base, length, NULL, from, context);
}

static ssize_t send_message(struct fid_ep *ep, const struct fi_msg *message, uint64_t flags) {
    struct fi_msg plain = *message;
    covers(plain.desc[0], plain.msg_iov->iov_base, plain.msg_iov->iov_len, FI_SEND);
    plain.desc = (void *[]){NULL};
    return is_busy(plain.context) ? -FI_EAGAIN : message_calls.sendmsg(ep, &plain, flags);
}

static ssize_t transfer(struct fid_ep *ep, const struct fi_msg_rma *message, uint64_t flags, uint64_t access) {
    struct fi_msg_rma plain = *message;
    struct fi_rma_iov remote = *plain.rma_iov;
    if (!(flags & FI_INJECT)) covers(plain.desc[0], plain.msg_iov->iov_base, plain.msg_iov->iov_len, access);
    const Region *region = plain.desc[0];
    struct iovec local = *plain.msg_iov;
    if (region && region->mapped) {
        demand(!(flags & FI_INJECT) && local.iov_len > 256); /* the host would copy it */
        local.iov_base = region->mapped + ((char *)local.iov_base - region->base), plain.msg_iov = &local;
    }
    remote.addr = offset(remote.addr, remote.key);
    plain.desc = (void *[]){NULL}, plain.rma_iov = &remote;
    return is_busy(plain.context) ? -FI_EAGAIN : (access == FI_READ ? rma_calls.readmsg : rma_calls.writemsg)(ep, &plain, flags);
}

static ssize_t get(struct fid_ep *ep, const struct fi_msg_rma *message, uint64_t flags) {
    return transfer(ep, message, flags, FI_READ);
}

static ssize_t put(struct fid_ep *ep, const struct fi_msg_rma *message, uint64_t flags) {
    demand(flags & FI_DELIVERY_COMPLETE);
    return transfer(ep, message, flags, FI_WRITE);
}

static ssize_t fetch(struct fid_ep *ep, const void *operand, size_t count, void *desc, void *result, void *result_desc,
                     fi_addr_t to, uint64_t address, uint64_t key, enum fi_datatype type, enum fi_op op, void *context) {
    covers(desc, operand, 4, FI_WRITE), covers(result_desc, result, 4, FI_READ);
    if (is_busy(context)) return -FI_EAGAIN;
    return atomic_calls.readwrite(ep, operand, count, NULL, result, NULL, to, offset(address, key), key, type, op, context);
}

static ssize_t compare(struct fid_ep *ep, const void *operand, size_t count, void *desc, const void *expected,
                       void *expected_desc, void *result, void *result_desc, fi_addr_t to, uint64_t address, uint64_t key,
                       enum fi_datatype type, enum fi_op op, void *context) {
    covers(desc, operand, 4, FI_WRITE), covers(expected_desc, expected, 4, FI_WRITE), covers(result_desc, result, 4, FI_READ);
    if (is_busy(context)) return -FI_EAGAIN;
    return atomic_calls.compwrite(ep, operand, count, NULL, expected, NULL, result, NULL, to, offset(address, key), key, type,
                                  op, context);
}

static int endpoint_open(struct fid_domain *domain, struct fi_info *, struct fid_ep **ep, void *context) {
    demand(domain_calls.endpoint(domain, real_info, ep, context) == 0);
    TAKE_OVER((*ep)->msg, message_calls);
    TAKE_OVER((*ep)->rma, rma_calls);
    TAKE_OVER((*ep)->atomic, atomic_calls);
    (*ep)->msg->recv = receive, (*ep)->msg->sendmsg = send_message;
    (*ep)->rma->readmsg = get, (*ep)->rma->writemsg = put;
    (*ep)->atomic->readwrite = fetch, (*ep)->atomic->compwrite = compare;
    return 0;
}

static ssize_t read_backwards(struct fid_cq *cq, void *entries, size_t room) {
    struct fi_cq_msg_entry forwards[room];
    ssize_t count = cq_calls.read(cq, forwards, room);
    for (ssize_t i = 0; i < count; i++) ((struct fi_cq_msg_entry *)entries)[i] = forwards[count - 1 - i];
    return count;
}

static int cq_open(struct fid_domain *domain, struct fi_cq_attr *attributes, struct fid_cq **cq, void *context) {
    if (attributes->wait_obj != FI_WAIT_NONE) return -FI_ENOSYS;
    demand(attributes->format == FI_CQ_FORMAT_MSG && domain_calls.cq_open(domain, attributes, cq, context) == 0);
    TAKE_OVER((*cq)->ops, cq_calls);
    (*cq)->ops->read = read_backwards;
    return 0;
}

static int domain_open(struct fid_fabric *fabric, struct fi_info *, struct fid_domain **domain, void *context) {
    demand(fabric_calls.domain(fabric, real_info, domain, context) == 0);
    TAKE_OVER((*domain)->ops, domain_calls);
    TAKE_OVER((*domain)->mr, mr_calls);
    (*domain)->ops->endpoint = endpoint_open, (*domain)->ops->cq_open = cq_open;
    (*domain)->mr->reg = region_open, (*domain)->mr->regattr = dma_buf_open;
    return 0;
}

int fi_fabric(struct fi_fabric_attr *, struct fid_fabric **fabric, void *context) {
    demand(REAL(fi_fabric)(real_info->fabric_attr, fabric, context) == 0);
    TAKE_OVER((*fabric)->ops, fabric_calls);
    (*fabric)->ops->domain = domain_open;
    return 0;
}

int fi_getinfo(uint32_t, const char *, const char *, uint64_t, const struct fi_info *hints, struct fi_info **list) {
    static struct fi_bus_attr buses[] = {{FI_BUS_PCI, {{0xfff0, 1, 0, 0}}}, {FI_BUS_PCI, {{0xfff0, 2, 0, 0}}}};
    static struct fid_nic cards[] = {{.bus_attr = &buses[0]}, {.bus_attr = &buses[1]}};
    demand(hints->mode & FI_CONTEXT2 && (hints->domain_attr->mr_mode & MEMORY_MODES) == MEMORY_MODES);
    struct fi_info *plain = fi_dupinfo(NULL);
    plain->caps = FI_MSG | FI_RMA | FI_ATOMIC, plain->ep_attr->type = FI_EP_RDM;
    plain->fabric_attr->prov_name = "tcp;ofi_rxm";
    demand(REAL(fi_getinfo)(REAL(fi_version)(), NULL, NULL, 0, plain, &real_info) == 0);
    for (int card = 0; card < 2; card++, list = &(*list)->next) {
        *list = fi_dupinfo(real_info);
        (*list)->mode = FI_CONTEXT2, (*list)->domain_attr->mr_mode = MEMORY_MODES, (*list)->nic = &cards[card];
        (*list)->fabric_attr->prov_name = strdup(getenv("STRICT_VERBS") ? "verbs;ofi_rxm" : "strict");
        (*list)->domain_attr->name = strdup(card ? "card1" : "card0");
    }
    return 0;
}

void fi_freeinfo(struct fi_info *info) {
    info->nic = NULL;
    REAL(fi_freeinfo)(info);
}

struct fi_info *fi_dupinfo(const struct fi_info *info) { return REAL(fi_dupinfo)(info); }
const char *fi_strerror(int code) { return REAL(fi_strerror)(code); }
uint32_t fi_version(void) { return getenv("STRICT_VERBS") ? FI_VERSION(1, 20) : REAL(fi_version)(); }

__attribute__((destructor)) static void report(void) { fprintf(stderr, "strict: %d regions left open\n", regions); }
