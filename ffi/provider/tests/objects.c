/* Address vectors, queues, counters, threads, and what happens when they are misused. */
#include "harness.h"

TEST(either_kind_of_vector_inserts_looks_up_and_removes) {
    for (enum fi_av_type type = FI_AV_MAP; type <= FI_AV_TABLE; type++) {
        struct node *a = OPEN(.av_type = type), *b = OPEN(), *c = OPEN();
        char names[3][NAME_SIZE] = {{0}}, found[NAME_SIZE], text[200];
        fi_addr_t addresses[3];
        int errors[3];
        memcpy(names[0], b->name, NAME_SIZE);
        memcpy(names[2], c->name, NAME_SIZE);
        EQ(fi_av_insert(a->av, names, 3, addresses, FI_SYNC_ERR, errors), 2);
        CHECK(addresses[0] == 0 && addresses[1] == FI_ADDR_NOTAVAIL && addresses[2] == 1);
        CHECK(errors[0] == 0 && errors[1] == FI_EINVAL && errors[2] == 0);
        OK(fi_av_lookup(a->av, 1, found, &(size_t){NAME_SIZE}));
        CHECK(!memcmp(found, c->name, NAME_SIZE));
        CHECK(!strncmp(fi_av_straddr(a->av, found, text, &(size_t){sizeof text}), "verbline://", 11));

        /* An index that is used again must not lead to its earlier peer. */
        OK(fi_recv(b->ep, NULL, 0, NULL, ANY, ID(1)));
        OK(fi_recv(c->ep, NULL, 0, NULL, ANY, ID(2)));
        RETRY(fi_inject(a->ep, NULL, 0, 0));
        NEXT(b, 1);
        EQ(insert(a, b->name), 0);
        OK(fi_av_remove(a->av, (fi_addr_t[]){0, 1}, 2, 0));
        RETRY(fi_inject(a->ep, NULL, 0, 0));
        OK(fi_av_remove(a->av, addresses, 1, 0));
        EQ(fi_inject(a->ep, NULL, 0, 0), -FI_EINVAL);
        EQ(fi_av_remove(a->av, addresses, 1, 0), -FI_EINVAL);
        EQ(insert(a, c->name), 0);
        RETRY(fi_inject(a->ep, NULL, 0, 0));
        NEXT(c, 2);
    }
}

static fi_addr_t next_source(struct node *at) {
    struct fi_cq_tagged_entry entry;
    fi_addr_t source;
    EQ(fi_cq_sreadfrom(at->cq, &entry, 1, &source, NULL, -1), 1);
    return source;
}

TEST(a_sender_may_be_inserted_after_its_messages_have_come) {
    struct node *a = OPEN(), *b = OPEN();
    insert(a, b->name), insert(b, b->name);
    for (int id = 1; id <= 2; id++) OK(send_with(a, id, NULL, 0, id, FI_DELIVERY_COMPLETE));
    NEXT(a, 1), NEXT(a, 2);
    OK(receive_with(b, ANY, 1, NULL, 0, 1, 0));
    EQ(next_source(b), FI_ADDR_NOTAVAIL);
    OK(receive_with(b, insert(b, a->name), 2, NULL, 0, 2, 0));
    EQ(next_source(b), 1);
}

TEST(a_queue_writes_entries_of_its_format_and_no_more) {
    size_t sizes[] = {sizeof(struct fi_cq_entry), sizeof(struct fi_cq_msg_entry), sizeof(struct fi_cq_data_entry),
                      sizeof(struct fi_cq_tagged_entry)};
    for (int which = 0; which < 4; which++) {
        struct node *a = OPEN(.format = FI_CQ_FORMAT_CONTEXT + which);
        insert(a, a->name);
        for (int id = 1; id <= 3; id++) OK(send_with(a, 1, NULL, 0, id, 0));
        void *room[32];
        size_t words = sizes[which] / sizeof *room;
        memset(room, 0xff, sizeof room);
        EQ(fi_cq_read(a->cq, room, 2), 2);
        CHECK(room[0] == ID(1) && room[words] == ID(2) && room[2 * words] == ID(-1));
        EQ(fi_cq_read(a->cq, room, 2), 1);
    }
}

TEST(an_error_keeps_its_place_and_its_text_fits_the_room_given) {
    struct node *a = OPEN();
    insert(a, a->name);
    struct fi_cq_tagged_entry entries[4];
    char text[16];
    struct failure failure = {.entry = {.err_data = text, .err_data_size = 12}, .room_for_source = 7};
    memset(text, 'x', sizeof text);
    OK(send_with(a, 1, pattern(1, 8), 8, 1, 0));
    OK(receive_with(a, ANY, 1, NULL, 0, 2, 0));
    OK(send_with(a, 1, NULL, 0, 3, 0));
    EQ(fi_cq_read(a->cq, NULL, 0), 0);
    EQ(fi_cq_readerr(a->cq, &failure.entry, 0), -FI_EAGAIN);
    EQ(fi_cq_read(a->cq, entries, 4), 1);
    EQ(fi_cq_read(a->cq, entries, 4), -FI_EAVAIL);
    EQ(fi_cq_readerr(a->cq, &failure.entry, 0), 1);
    CHECK(!strcmp(text, "a message o") && text[12] == 'x' && failure.entry.err_data_size == 12);
    /* The field after these is the source, and a program that is older than it has no room for it. */
    EQ(((fi_addr_t *)&failure.entry.err_data_size)[1], fi_version() >= FI_VERSION(1, 20) ? 0 : 7);
    NEXT(a, 3);
}

TEST(selective_completion_reports_what_asks_and_what_fails_and_counts_all) {
    PAIR(a, b, .bind_flags = FI_SELECTIVE_COMPLETION);
    OK(fi_tsend(a->ep, NULL, 0, NULL, 0, 1, ID(1)));
    OK(send_with(a, 2, NULL, 0, 2, 0));
    OK(send_with(a, 3, pattern(1, 8), 8, 3, FI_COMPLETION));
    NEXT(a, 3);
    uint64_t flags = FI_TRANSMIT | FI_COMPLETION;
    OK(fi_control(&a->ep->fid, FI_SETOPSFLAG, &flags));
    flags = FI_TRANSMIT;
    OK(fi_control(&a->ep->fid, FI_GETOPSFLAG, &flags));
    EQ(flags, FI_COMPLETION);
    OK(fi_tsend(a->ep, NULL, 0, NULL, 0, 4, ID(4)));
    NEXT(a, 4);
    for (int id = 1; id <= 4; id++) OK(receive_with(b, ANY, id, NULL, 0, id, id == 4 ? FI_COMPLETION : 0));
    FAILED(b, 3, FI_ETRUNC);
    NEXT(b, 4);
    CHECK(fi_cntr_read(a->counter) == 4 && fi_cntr_read(b->counter) == 3 && fi_cntr_readerr(b->counter) == 1);
}

TEST(a_counter_counts_only_what_it_is_bound_to_and_can_be_changed) {
    struct node *a = OPEN(.unbound = true);
    OK(fi_ep_bind(a->ep, &a->av->fid, 0));
    OK(fi_ep_bind(a->ep, &a->cq->fid, FI_TRANSMIT | FI_RECV));
    OK(fi_ep_bind(a->ep, &a->counter->fid, FI_RECV));
    OK(fi_enable(a->ep));
    insert(a, a->name);
    for (int id = 1; id <= 3; id++) OK(send_with(a, 1, NULL, 0, id, 0));
    OK(receive_with(a, ANY, 1, NULL, 0, 4, 0));
    EQ(fi_cntr_read(a->counter), 1);
    OK(fi_cntr_add(a->counter, 1ull << 63));
    CHECK(fi_cntr_read(a->counter) == (1ull << 63) + 1);
    OK(fi_cntr_set(a->counter, 5));
    OK(fi_cntr_seterr(a->counter, 6));
    OK(fi_cntr_adderr(a->counter, 1));
    CHECK(fi_cntr_read(a->counter) == 5 && fi_cntr_readerr(a->counter) == 7);
}

/* Each of these comes after the waiter has had time to fall asleep. */
static void *send_later(void *node) {
    usleep(50000);
    RETRY(fi_tinject(((struct node *)node)->ep, "12345678", 8, 0, 1));
    return NULL;
}

static void *signal_later(void *node) {
    usleep(50000);
    OK(fi_cq_signal(((struct node *)node)->cq));
    return NULL;
}

static void *add_later(void *node) {
    usleep(50000);
    OK(fi_cntr_add(((struct node *)node)->counter, 10));
    return NULL;
}

#define WHILE(task, node, check) \
    do { \
        pthread_t thread; \
        OK(pthread_create(&thread, NULL, task, node)); \
        check; \
        OK(pthread_join(thread, NULL)); \
    } while (0)

TEST(a_blocking_read_ends_by_an_entry_a_signal_or_its_timeout) {
    PAIR(a, b);
    struct fi_cq_tagged_entry entry;
    EQ(fi_cq_sread(b->cq, &entry, 1, NULL, 20), -FI_EAGAIN);
    OK(receive_with(b, ANY, 1, zeros(8), 8, 1, 0));
    WHILE(send_later, a, EQ(fi_cq_sread(b->cq, &entry, 1, NULL, -1), 1));
    WHILE(signal_later, b, EQ(fi_cq_sread(b->cq, &entry, 1, NULL, -1), -FI_EAGAIN));
    struct fid_cq *polled;
    OK(fi_cq_open(b->domain, &(struct fi_cq_attr){.wait_obj = FI_WAIT_NONE}, &polled, NULL));
    EQ(fi_cq_sread(polled, &entry, 1, NULL, -1), -FI_ENOSYS);
}

TEST(a_wait_on_a_counter_ends_by_its_threshold_an_error_or_its_timeout) {
    PAIR(a, b);
    EQ(fi_cntr_wait(b->counter, 1, 0), -FI_ETIMEDOUT);
    EQ(fi_cntr_wait(b->counter, 1, 20), -FI_ETIMEDOUT);
    OK(receive_with(b, ANY, 1, zeros(8), 8, 1, 0));
    WHILE(send_later, a, OK(fi_cntr_wait(b->counter, 1, -1)));
    WHILE(add_later, b, OK(fi_cntr_wait(b->counter, 11, -1)));
    OK(receive_with(b, ANY, 1, NULL, 0, 2, 0));
    WHILE(send_later, a, EQ(fi_cntr_wait(b->counter, 12, -1), -FI_EAVAIL));
}

enum { THREADS = 4, ROUNDS = 100 };
static struct node *shared[2];

/* An entry's context is a flag, which whichever thread reads the entry raises. */
static void *exchange(void *tag) {
    for (int round = 0; round < ROUNDS; round++) {
        int done[2] = {0}, found = -1;
        OK(fi_trecv(shared[1]->ep, &found, sizeof found, NULL, 0, (uintptr_t)tag, 0, &done[1]));
        OK(fi_tsend(shared[0]->ep, &round, sizeof round, NULL, 0, (uintptr_t)tag, &done[0]));
        for (int side = 0; side < 2; side++) {
            for (struct fi_cq_tagged_entry entry; !__atomic_load_n(&done[side], __ATOMIC_ACQUIRE);)
                if (fi_cq_sread(shared[side]->cq, &entry, 1, NULL, 2) == 1)
                    __atomic_store_n((int *)entry.op_context, 1, __ATOMIC_RELEASE);
        }
        EQ(found, round);
    }
    return NULL;
}

TEST(threads_share_a_safe_domain) {
    PAIR(a, b);
    pthread_t threads[THREADS];
    shared[0] = a, shared[1] = b;
    for (int thread = 0; thread < THREADS; thread++) OK(pthread_create(&threads[thread], NULL, exchange, ID(thread)));
    for (int thread = 0; thread < THREADS; thread++) OK(pthread_join(threads[thread], NULL));
    EQ(fi_cntr_read(b->counter), THREADS * ROUNDS);
}

TEST(an_endpoint_works_only_once_it_is_bound_and_enabled) {
    struct node *a = OPEN(.unbound = true), *other = OPEN();
    EQ(fi_recv(a->ep, NULL, 0, NULL, ANY, NULL), -FI_EOPBADSTATE);
    EQ(fi_enable(a->ep), -FI_ENOAV);
    EQ(fi_ep_bind(a->ep, &other->av->fid, 0), -FI_EDOMAIN);
    EQ(fi_ep_bind(a->ep, &a->domain->fid, 0), -FI_EINVAL);
    EQ(fi_ep_bind(a->ep, NULL, 0), -FI_EINVAL);
    OK(fi_ep_bind(a->ep, &a->av->fid, 0));
    OK(fi_ep_bind(a->ep, &a->cq->fid, FI_TRANSMIT));
    EQ(fi_enable(a->ep), -FI_ENOCQ);
    EQ(fi_ep_bind(a->ep, &a->cq->fid, FI_TRANSMIT | FI_RECV), -FI_EINVAL);
    EQ(fi_ep_bind(a->ep, &a->counter->fid, FI_REMOTE_WRITE), -FI_EBADFLAGS);
    OK(fi_ep_bind(a->ep, &a->cq->fid, FI_RECV));
    OK(fi_enable(a->ep));
    EQ(fi_ep_bind(a->ep, &a->counter->fid, FI_SEND), -FI_EOPBADSTATE);
}

TEST(an_object_in_use_cannot_be_closed) {
    struct node *a = OPEN();
    struct fid *used[] = {&a->fabric->fid, &a->domain->fid, &a->av->fid, &a->cq->fid, &a->counter->fid};
    for (int which = 0; which < 5; which++) EQ(fi_close(used[which]), -FI_EBUSY);
    close_node(a);
}

TEST(bad_arguments_are_refused_and_post_nothing) {
    PAIR(a, b);
    char *room = zeros(8);
    struct iovec null = {NULL, 8}, two[] = {{room, 4}, {room + 4, 4}};
    struct fid_mr *mr;
    size_t len = 8;
    EQ(fi_tsend(a->ep, NULL, 8, NULL, 0, 1, NULL), -FI_EINVAL);
    EQ(fi_tinject(a->ep, NULL, 8, 0, 1), -FI_EINVAL);
    EQ(fi_trecv(a->ep, NULL, 8, NULL, ANY, 1, 0, NULL), -FI_EINVAL);
    EQ(fi_tsendv(a->ep, NULL, NULL, 1, 0, 1, NULL), -FI_EINVAL);
    EQ(fi_recvv(a->ep, &null, NULL, 1, ANY, NULL), -FI_EINVAL);
    EQ(fi_read(a->ep, NULL, 8, NULL, 0, 0, 0, NULL), -FI_EINVAL);
    EQ(fi_tsendmsg(a->ep, NULL, 0), -FI_EINVAL);
    EQ(fi_recvmsg(a->ep, NULL, 0), -FI_EINVAL);
    EQ(fi_writemsg(a->ep, &(struct fi_msg_rma){0}, 0), -FI_EINVAL);
    EQ(fi_atomicmsg(a->ep, NULL, 0), -FI_EINVAL);
    EQ(fi_tsend(a->ep, room, 8, NULL, 1, 1, NULL), -FI_EINVAL);
    EQ(fi_tsend(a->ep, room, 8, NULL, ANY, 1, NULL), -FI_EINVAL);
    EQ(fi_trecv(a->ep, room, 8, NULL, 1ull << 60, 1, 0, NULL), -FI_EINVAL);
    EQ(send_with(a, 1, room, 8, 1, FI_FENCE), -FI_EBADFLAGS);
    EQ(receive_with(a, ANY, 1, room, 8, 1, FI_MULTI_RECV), -FI_EBADFLAGS);
    EQ(receive_with(a, ANY, 1, room, 8, 1, FI_DISCARD), -FI_EINVAL);
    EQ(fi_mr_reg(a->domain, NULL, 8, REMOTE, 0, 0, 0, &mr, NULL), -FI_EINVAL);
    EQ(fi_mr_reg(a->domain, room, SIZE_MAX, REMOTE, 0, 0, 0, &mr, NULL), -FI_EINVAL);
    EQ(fi_mr_reg(a->domain, room, 8, REMOTE, 0, 0, 0, NULL, NULL), -FI_EINVAL);
    EQ(fi_mr_regv(a->domain, two, 2, REMOTE, 0, 0, 0, &mr, NULL), -FI_EINVAL);
    EQ(fi_av_insert(a->av, NULL, 1, NULL, 0, NULL), -FI_EINVAL);
    EQ(fi_cq_readerr(a->cq, NULL, 0), -FI_EINVAL);
    EQ(fi_endpoint(a->domain, NULL, &a->ep, NULL), -FI_EINVAL);
    EQ(fi_setopt(&a->ep->fid, FI_OPT_ENDPOINT, FI_OPT_MIN_MULTI_RECV, &len, 4), -FI_EINVAL);
    EQ(fi_setopt(&a->ep->fid, FI_OPT_ENDPOINT, FI_OPT_CM_DATA_SIZE, &len, 8), -FI_ENOPROTOOPT);
    EQ(fi_getname(&a->ep->fid, room, &len), -FI_ETOOSMALL);
    CHECK(len == NAME_SIZE && room[8] == 0);
    QUIET(a);
    CHECK(fi_cntr_read(a->counter) == 0 && fi_cntr_readerr(a->counter) == 0);
}

static ssize_t reentered;
static void reenter(void) { reentered = fi_trecv(shared[0]->ep, NULL, 0, NULL, ANY, 1, 0, ID(2)); }

/* A call from inside another panics. The first receive allocates, which gives a way in. */
TEST(a_panic_comes_back_as_an_error) {
    struct node *a = shared[0] = OPEN(.threading = FI_THREAD_DOMAIN);
    in_malloc = reenter;
    OK(fi_trecv(a->ep, NULL, 0, NULL, ANY, 1, 0, ID(1)));
    EQ(reentered, -FI_EOTHER);
    OK(fi_tinject(a->ep, NULL, 0, insert(a, a->name), 1));
    NEXT(a, 1);
}
