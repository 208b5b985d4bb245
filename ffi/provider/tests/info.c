/* What the provider says of itself. */
#include "harness.h"

static struct fi_info *answer_to(struct fi_info *hints) {
    struct fi_info *info;
    OK(fi_getinfo(fi_version(), NULL, NULL, 0, hints, &info));
    CHECK(!info->next && !strcmp(info->fabric_attr->prov_name, "verbline"));
    return info;
}

TEST(no_hints_give_all_that_costs_nothing) {
    struct fi_info *info = answer_to(NULL);
    EQ(info->caps, FI_MSG | FI_TAGGED | FI_RMA | FI_ATOMIC | FI_SEND | FI_RECV | FI_READ | FI_WRITE | REMOTE |
                       FI_MULTI_RECV | FI_DIRECTED_RECV | FI_LOCAL_COMM | FI_REMOTE_COMM);
    EQ(info->mode, 0);
    EQ(info->ep_attr->type, FI_EP_RDM);
    CHECK(info->ep_attr->mem_tag_format >> 63);
    EQ(info->domain_attr->threading, FI_THREAD_SAFE);
    EQ(info->domain_attr->mr_mode, FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY);
    fi_freeinfo(answer_to(fi_dupinfo(info)));
}

TEST(an_answer_has_only_the_capabilities_asked_for) {
    struct fi_info *hints = hints_for(FI_TAGGED | FI_SEND);
    hints->domain_attr->threading = FI_THREAD_DOMAIN;
    struct fi_info *info = answer_to(hints);
    EQ(info->caps, FI_TAGGED | FI_SEND | FI_LOCAL_COMM | FI_REMOTE_COMM);
    EQ(info->domain_attr->threading, FI_THREAD_DOMAIN);
    EQ(info->domain_attr->mr_mode, 0);

    hints = hints_for(0);
    hints->domain_attr->mr_mode = FI_MR_LOCAL;
    EQ(answer_to(hints)->caps & (FI_MSG | FI_RMA | FI_ATOMIC), FI_MSG);
}

#define REFUSED(change) \
    do { \
        struct fi_info *info, *hints = hints_for(FI_TAGGED | FI_RMA); \
        hints->change; \
        EQ(fi_getinfo(fi_version(), NULL, NULL, 0, hints, &info), -FI_ENODATA); \
    } while (0)

TEST(hints_for_what_is_missing_get_no_answer) {
    REFUSED(ep_attr->type = FI_EP_MSG);
    REFUSED(ep_attr->type = FI_EP_DGRAM);
    REFUSED(caps |= FI_HMEM);
    REFUSED(caps |= FI_FENCE);
    REFUSED(caps |= FI_RMA_EVENT);
    REFUSED(caps |= FI_COLLECTIVE);
    REFUSED(addr_format = FI_SOCKADDR_IN);
    REFUSED(tx_attr->msg_order = FI_ORDER_RMA_RAW);
    REFUSED(tx_attr->op_flags = FI_COMMIT_COMPLETE);
    REFUSED(tx_attr->inject_size = INJECT_LIMIT + 1);
    REFUSED(tx_attr->rma_iov_limit = 2);
    REFUSED(ep_attr->tx_ctx_cnt = FI_SHARED_CONTEXT);
    REFUSED(domain_attr->data_progress = FI_PROGRESS_AUTO);
    REFUSED(domain_attr->mr_mode = FI_MR_ALLOCATED);
    REFUSED(domain_attr->cq_data_size = 9);
    REFUSED(domain_attr->name = strdup("another"));
}

TEST(delivery_is_the_default_level_unless_an_mpis_windows_share_an_endpoint_with_tags) {
    uint64_t caps[] = {FI_TAGGED, FI_RMA, FI_TAGGED | FI_RMA};
    for (int which = 0; which < 6; which++) {
        if (which == 3) setenv("PMI_RANK", "0", 1);
        struct fi_info *hints = hints_for(caps[which % 3]);
        hints->tx_attr->op_flags = FI_COMPLETION | FI_DELIVERY_COMPLETE;
        EQ(answer_to(hints)->tx_attr->op_flags, FI_COMPLETION | (which < 5 ? FI_DELIVERY_COMPLETE : 0));
    }
}

TEST(the_inject_size_follows_the_transport_and_its_variable) {
    const char *transport = getenv("VERBLINE_TRANSPORT");
    if (transport) EQ(answer_to(NULL)->tx_attr->inject_size, strcmp(transport, "shm") ? 0 : INJECT_LIMIT);
    unsetenv("VERBLINE_TRANSPORT");
    size_t by_default = answer_to(NULL)->tx_attr->inject_size;
    if (transport && !strcmp(transport, "verbs")) EQ(by_default, 0);
    setenv("MPI_LOCALNRANKS", "2", 1), setenv("PMI_SIZE", "4", 1);
    EQ(answer_to(NULL)->tx_attr->inject_size, by_default);
    setenv("PMI_SIZE", "2", 1);
    EQ(answer_to(NULL)->tx_attr->inject_size, INJECT_LIMIT);
    setenv("VERBLINE_TRANSPORT", "verbs", 1);
    EQ(answer_to(NULL)->tx_attr->inject_size, 0);
    setenv("FI_VERBLINE_INJECT_SIZE", "16", 1);
    struct fi_info *info, *hints = hints_for(FI_MSG);
    EQ(answer_to(hints)->tx_attr->inject_size, 16);
    hints->tx_attr->inject_size = 100;
    EQ(answer_to(hints)->tx_attr->inject_size, 100);
    setenv("FI_VERBLINE_INJECT_SIZE", "2049", 1);
    CHECK(fi_getinfo(fi_version(), NULL, NULL, 0, hints, &info) < 0);
}

TEST(a_setting_is_read_under_either_name) {
    struct node *a = OPEN();
    struct fid_ep *ep;
    const char *names[] = {"VERBLINE_MAX_CREDITS", "FI_VERBLINE_MAX_CREDITS"};
    for (int which = 0; which < 2; which++) {
        setenv(names[which], "3", 1);
        EQ(fi_endpoint(a->domain, a->info, &ep, NULL), -FI_EINVAL);
        setenv(names[which], "4", 1);
        OK(fi_endpoint(a->domain, a->info, &ep, NULL));
        OK(fi_close(&ep->fid));
    }
}

/* Every table is a size and then function pointers. */
static void check_full(const void *table) {
    size_t slots = *(const size_t *)table / sizeof(void *);
    CHECK(slots > 1);
    for (size_t slot = 1; slot < slots; slot++) CHECK(((void *const *)table)[slot]);
}

TEST(no_slot_is_null_and_those_unsupported_say_so) {
    struct node *a = OPEN();
    struct fid_ep *ep = a->ep, *other;
    const void *tables[] = {a->fabric->fid.ops, a->fabric->ops, a->domain->fid.ops, a->domain->ops, a->domain->mr,
                            a->av->fid.ops, a->av->ops, a->cq->fid.ops, a->cq->ops, a->counter->fid.ops,
                            a->counter->ops, expose(a, zeros(8), 8, REMOTE)->fid.ops, ep->fid.ops, ep->ops, ep->cm,
                            ep->msg, ep->rma, ep->tagged, ep->atomic, ep->collective};
    for (size_t table = 0; table < sizeof tables / sizeof *tables; table++) check_full(tables[table]);

    struct fid_pep *passive;
    struct fid_stx *shared;
    struct fid_cq *cq;
    struct fid_av *av;
    EQ(fi_passive_ep(a->fabric, a->info, &passive, NULL), -FI_ENOSYS);
    EQ(fi_scalable_ep(a->domain, a->info, &other, NULL), -FI_ENOSYS);
    EQ(fi_stx_context(a->domain, NULL, &shared, NULL), -FI_ENOSYS);
    EQ(fi_cq_open(a->domain, &(struct fi_cq_attr){.wait_obj = FI_WAIT_MUTEX_COND}, &cq, NULL), -FI_ENOSYS);
    EQ(fi_av_open(a->domain, &(struct fi_av_attr){.name = "shared"}, &av, NULL), -FI_ENOSYS);
    EQ(fi_av_insertsym(a->av, "localhost", 1, "7", 1, NULL, 0, NULL), -FI_ENOSYS);
    EQ(fi_connect(ep, a->name, NULL, 0), -FI_ENOSYS);
    EQ(fi_barrier(ep, 0, NULL), -FI_ENOSYS);
    EQ(fi_ep_alias(ep, &other, FI_TRANSMIT), -FI_ENOSYS);
}
