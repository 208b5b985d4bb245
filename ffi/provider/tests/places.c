/* Source addresses, and endpoints that are found by host and port. */
#include "harness.h"

static const char *text_of(struct node *at, const void *name) {
    static char text[512];
    return fi_av_straddr(at->av, name, text, &(size_t){sizeof text});
}

/* An address of this host at which the transport in use listens. */
static char *own_host(struct node *any) {
    char *host = strdup(strchr(text_of(any, any->name), '@') + 1);
    host[strcspn(host, ":")] = 0;
    return host;
}

/* Two runs of the tests go side by side. */
static char *own_port(void) {
    static char port[8];
    snprintf(port, sizeof port, "%d", 10000 + getpid() % 20000);
    return port;
}

static struct fi_info *info_for(const char *host, const char *port, uint64_t flags) {
    struct fi_info *info;
    OK(fi_getinfo(fi_version(), host, port, flags, hints_for(FI_MSG), &info));
    return info;
}

TEST(every_answer_has_a_source_that_serves_as_a_hint_and_for_many_endpoints) {
    struct node *a = OPEN();
    struct fi_info *again, *hints = fi_dupinfo(a->info);
    struct fid_ep *second;
    CHECK(a->info->src_addr && a->info->src_addrlen == NAME_SIZE && !a->info->dest_addr);
    OK(fi_getinfo(fi_version(), NULL, NULL, 0, hints, &again));
    CHECK(!memcmp(again->src_addr, a->info->src_addr, NAME_SIZE));
    OK(fi_endpoint(a->domain, again, &second, NULL));
    memcpy(hints->src_addr, a->name, NAME_SIZE);
    EQ(fi_getinfo(fi_version(), NULL, NULL, 0, hints, &again), -FI_ENODATA);
    EQ(fi_endpoint(a->domain, hints, &second, NULL), -FI_EINVAL);
}

TEST(a_listener_is_reached_by_its_host_and_port) {
    struct node *server = OPEN(.port = own_port()), *clients[] = {OPEN(), OPEN()};
    char *host = own_host(server);
    struct fi_info *info = info_for(host, own_port(), 0);
    struct fi_cq_tagged_entry entry;
    fi_addr_t address;
    CHECK(info->src_addr && info->dest_addrlen == NAME_SIZE);
    EQ(insert(clients[0], info->dest_addr), 0);
    EQ(fi_av_insertsvc(clients[1]->av, host, own_port(), &address, 0, NULL), 1);
    EQ(address, 0);
    for (int which = 0; which < 2; which++) {
        struct node *client = clients[which];
        OK(fi_recv(server->ep, zeros(NAME_SIZE), NAME_SIZE, NULL, ANY, ID(1)));
        RETRY(fi_inject(client->ep, client->name, NAME_SIZE, 0));
        fi_addr_t back = insert(server, NEXT(server, 1).buf);
        OK(fi_recv(client->ep, NULL, 0, NULL, ANY, ID(2)));
        RETRY(fi_inject(server->ep, NULL, 0, back));
        EQ(fi_cq_sreadfrom(client->cq, &entry, 1, &address, NULL, -1), 1);
        EQ(address, 0);
    }
    struct fid_ep *second;
    CHECK(fi_endpoint(server->domain, server->info, &second, NULL) < 0);
}

TEST(an_endpoint_that_asked_for_no_port_is_not_found_at_its_own) {
    struct node *owner = OPEN(), *other = OPEN();
    char *host = own_host(owner), *port = strdup(strchr(strchr(text_of(owner, owner->name), '@'), ':') + 1);
    port[strcspn(port, ",")] = 0;
    EQ(fi_av_insertsvc(other->av, host, port, NULL, 0, NULL), 1);
    EQ(fi_inject(other->ep, NULL, 0, 0), -FI_ECONNREFUSED);
}

TEST(a_rank_cannot_listen_at_a_port) {
    struct node *a = OPEN();
    struct fi_info *info, *earlier = info_for(NULL, own_port(), FI_SOURCE);
    struct fid_ep *ep;
    setenv("PMI_RANK", "0", 1);
    EQ(fi_getinfo(fi_version(), NULL, own_port(), FI_SOURCE, hints_for(FI_MSG), &info), -FI_ENODATA);
    EQ(fi_getinfo(fi_version(), NULL, NULL, 0, earlier, &info), -FI_ENODATA);
    EQ(fi_endpoint(a->domain, earlier, &ep, NULL), -FI_EINVAL);
    OK(fi_endpoint(a->domain, info_for(own_host(a), NULL, FI_SOURCE), &ep, NULL));
}

TEST(a_bad_host_or_port_is_refused) {
    struct node *a = OPEN();
    struct fi_info *info;
    const char *ports[] = {NULL, "0", "65536", "-1", "7x"};
    for (int which = 0; which < 5; which++) {
        EQ(fi_getinfo(fi_version(), "127.0.0.1", ports[which], 0, hints_for(FI_MSG), &info), -FI_ENODATA);
        EQ(fi_av_insertsvc(a->av, "127.0.0.1", ports[which], NULL, 0, NULL), -FI_EINVAL);
    }
    EQ(fi_getinfo(fi_version(), "localhost", "7", FI_NUMERICHOST, hints_for(FI_MSG), &info), -FI_ENODATA);
    CHECK(strstr(text_of(a, info_for("localhost", "7", 0)->dest_addr), "@127.0.0.1:7"));
}
