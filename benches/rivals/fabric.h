/* A tagged, reliable libfabric endpoint for one thread, on the provider that FI_PROVIDER names. */
#include "measure.h"

#include <rdma/fabric.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_errno.h>
#include <rdma/fi_tagged.h>

enum { NAME_SIZE = 256 };

struct port {
    struct fid_av *av;
    struct fid_cq *cq;
    struct fid_ep *ep;
    /* Operations whose completion has not been read. */
    long pending;
};

static struct fi_info *info;
static struct fid_domain *domain;

#define CHECK(call) check(call, #call)

static inline long check(long code, const char *call) {
    if (code >= 0) return code;
    fprintf(stderr, "%s: %s\n", call, fi_strerror(-code));
    exit(1);
}

static inline void open_domain(void) {
    struct fi_info *hints = fi_allocinfo();
    struct fid_fabric *fabric;
    hints->caps = FI_TAGGED;
    hints->ep_attr->type = FI_EP_RDM;
    hints->domain_attr->threading = FI_THREAD_DOMAIN;
    hints->domain_attr->mr_mode = FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY;
    CHECK(fi_getinfo(FI_VERSION(1, 18), NULL, NULL, 0, hints, &info));
    CHECK(fi_fabric(info->fabric_attr, &fabric, NULL));
    CHECK(fi_domain(fabric, info, &domain, NULL));
    fi_freeinfo(hints);
}

/* Opens an endpoint, and sends its name down the channel. */
static inline struct port open_port(int channel) {
    struct port port = {0};
    char name[NAME_SIZE] = "";
    CHECK(fi_av_open(domain, &(struct fi_av_attr){.type = FI_AV_TABLE}, &port.av, NULL));
    CHECK(fi_cq_open(domain, &(struct fi_cq_attr){.format = FI_CQ_FORMAT_CONTEXT}, &port.cq, NULL));
    CHECK(fi_endpoint(domain, info, &port.ep, NULL));
    CHECK(fi_ep_bind(port.ep, &port.av->fid, 0));
    CHECK(fi_ep_bind(port.ep, &port.cq->fid, FI_TRANSMIT | FI_RECV));
    CHECK(fi_enable(port.ep));
    CHECK(fi_getname(&port.ep->fid, name, &(size_t){sizeof name}));
    tell(channel, name, sizeof name);
    return port;
}

static inline fi_addr_t add_peer(struct port *port, const char *name) {
    fi_addr_t peer;
    require(CHECK(fi_av_insert(port->av, name, 1, &peer, 0, NULL)) == 1, "libfabric refuses the peer's name");
    return peer;
}

static inline void progress(struct port *port) {
    struct fi_cq_entry entries[64];
    long count = fi_cq_read(port->cq, entries, 64);
    if (count != -FI_EAGAIN) port->pending -= check(count, "fi_cq_read");
}

static inline void finish(struct port *port) {
    while (port->pending) progress(port);
}

/* Injects what it can, which is the quickest way and has no completion. */
static inline void post_send(struct port *port, fi_addr_t to, const void *bytes, size_t len) {
    int injects = len <= info->tx_attr->inject_size;
    long code;
    while ((code = injects ? fi_tinject(port->ep, bytes, len, to, 0) : fi_tsend(port->ep, bytes, len, NULL, to, 0, NULL))
           == -FI_EAGAIN) {
        progress(port);
    }
    check(code, "a send");
    port->pending += !injects;
}

static inline void post_receive(struct port *port, void *room, size_t len) {
    long code;
    while ((code = fi_trecv(port->ep, room, len, NULL, FI_ADDR_UNSPEC, 0, 0, NULL)) == -FI_EAGAIN) progress(port);
    check(code, "fi_trecv");
    port->pending++;
}
