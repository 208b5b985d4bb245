/* Tagged messages. */
#include "harness.h"

TEST(a_message_of_any_size_arrives_with_its_tag_and_data) {
    PAIR(a, b);
    size_t sizes[] = {0, 8, 5000, LARGE};
    for (int id = 0; id < 4; id++) {
        char *room = zeros(LARGE);
        OK(fi_trecv(b->ep, room, LARGE, NULL, ANY, ~0ull << 8, 0xff, ID(1)));
        OK(fi_tsenddata(a->ep, pattern(id, sizes[id]), sizes[id], NULL, ~1ull, 0, ~0ull - id, ID(2)));
        struct fi_cq_tagged_entry entry = NEXT(b, 1);
        EQ(entry.flags, FI_TAGGED | FI_RECV | FI_REMOTE_CQ_DATA);
        CHECK(entry.len == sizes[id] && entry.tag == ~0ull - id && entry.data == ~1ull);
        CHECK(is_pattern(room, id, sizes[id]));
        EQ(NEXT(a, 2).flags, FI_TAGGED | FI_SEND);
    }
}

TEST(the_two_sides_may_cut_a_message_differently) {
    PAIR(a, b);
    char *bytes = pattern(1, LARGE), *room = zeros(LARGE);
    struct iovec from[] = {{bytes, 3}, {NULL, 0}, {bytes + 3, LARGE - 3}}, into[] = {{room, 70000}, {room + 70000, LARGE - 70000}};
    OK(fi_tsendv(a->ep, from, NULL, 3, 0, 5, ID(1)));
    OK(fi_trecvv(b->ep, into, NULL, 2, 0, 5, 0, ID(2)));
    EQ(NEXT(b, 2).flags, FI_TAGGED | FI_RECV);
    CHECK(is_pattern(room, 1, LARGE));
}

TEST(a_directed_receive_takes_only_its_source_if_the_endpoint_asked_for_that) {
    for (int directed = 0; directed < 2; directed++) {
        PAIR(a, b, .without_caps = directed ? 0 : FI_DIRECTED_RECV);
        OK(fi_trecv(b->ep, NULL, 0, NULL, insert(b, b->name), 1, 0, ID(1)));
        OK(fi_trecv(b->ep, NULL, 0, NULL, 0, 1, 0, ID(2)));
        RETRY(fi_tinject(a->ep, NULL, 0, 0, 1));
        NEXT(b, directed ? 2 : 1);
    }
}

TEST(injected_messages_keep_their_order_and_make_no_entry) {
    enum { COUNT = 300 };
    PAIR(a, b);
    char *bytes = zeros(INJECT_LIMIT + 1), *room = zeros(INJECT_LIMIT);
    for (int id = 0; id < COUNT; id++) {
        memcpy(bytes, pattern(id, INJECT_LIMIT), INJECT_LIMIT);
        RETRY(fi_tinjectdata(a->ep, bytes, id % 2 ? 8 : INJECT_LIMIT, id, 0, 1));
    }
    for (int id = 0; id < COUNT; id++) {
        OK(fi_trecv(b->ep, room, INJECT_LIMIT, NULL, 0, 1, 0, ID(1)));
        EQ(NEXT(b, 1).data, id);
        CHECK(is_pattern(room, id, id % 2 ? 8 : INJECT_LIMIT));
    }
    QUIET(a);
    EQ(fi_cntr_read(a->counter), COUNT);
    EQ(fi_tinject(a->ep, bytes, INJECT_LIMIT + 1, 0, 1), -FI_EMSGSIZE);
    EQ(send_with(a, 1, bytes, INJECT_LIMIT + 1, 1, FI_INJECT), -FI_EMSGSIZE);
}

TEST(an_injected_message_arrives_with_no_further_call) {
    PAIR(a, b);
    struct fi_cq_tagged_entry entry;
    for (int id = 0; id < 2; id++) {
        OK(fi_trecv(b->ep, zeros(8), 8, NULL, 0, 1, 0, ID(1)));
        RETRY(fi_tinject(a->ep, pattern(id, 8), 8, 0, 1));
        EQ(fi_cq_sread(b->cq, &entry, 1, NULL, -1), 1);
        CHECK(is_pattern(entry.buf, id, 8));
    }
}

TEST(the_inject_flag_frees_the_buffer_at_once_and_keeps_the_entry) {
    PAIR(a, b);
    char *bytes = pattern(1, 100), *room = zeros(100);
    OK(send_with(a, 1, bytes, 100, 1, FI_INJECT | FI_REMOTE_CQ_DATA));
    memset(bytes, 0, 100);
    OK(receive_with(b, ANY, 1, room, 100, 2, 0));
    NEXT(a, 1);
    EQ(NEXT(b, 2).data, 99);
    CHECK(is_pattern(room, 1, 100));
}

TEST(a_long_message_is_cut_and_says_by_how_much) {
    PAIR(a, b);
    for (size_t len = 100; len <= LARGE; len *= 3000) {
        char *room = zeros(len);
        OK(receive_with(b, ANY, 4, room, len - 30, 1, 0));
        OK(send_with(a, 4, pattern(1, len), len, 2, FI_REMOTE_CQ_DATA));
        struct fi_cq_err_entry error = FAILED(b, 1, FI_ETRUNC);
        CHECK(error.len == len - 30 && error.olen == 30 && error.tag == 4 && error.data == 99);
        EQ(error.flags, FI_TAGGED | FI_RECV | FI_REMOTE_CQ_DATA);
        CHECK(is_pattern(room, 1, len - 30) && room[len - 30] == 0);
        CHECK(strstr(fi_cq_strerror(b->cq, error.prov_errno, error.err_data, NULL, 0), "was cut"));
        NEXT(a, 2);
    }
}

/* Returns the entry of the first peek that finds a message. */
static struct fi_cq_tagged_entry peek(struct node *at, uint64_t tag, int id, uint64_t flags) {
    for (;; drive()) {
        OK(receive_with(at, ANY, tag, NULL, 0, id, FI_PEEK | flags));
        if (fi_cq_read(at->cq, NULL, 0) != -FI_EAVAIL) return NEXT(at, id);
        FAILED(at, id, FI_ENOMSG);
    }
}

TEST(a_peek_describes_a_message_and_leaves_it) {
    PAIR(a, b);
    OK(receive_with(b, 0, 1, NULL, 0, 1, FI_PEEK));
    FAILED(b, 1, FI_ENOMSG);
    OK(send_with(a, 1, pattern(1, LARGE), LARGE, 2, FI_REMOTE_CQ_DATA));
    for (int twice = 0; twice < 2; twice++) {
        struct fi_cq_tagged_entry entry = peek(b, 1, 3, 0);
        CHECK(entry.len == LARGE && entry.tag == 1 && entry.data == 99);
    }
    CHECK(fi_cntr_read(b->counter) == 0 && fi_cntr_readerr(b->counter) == 0);
    OK(receive_with(b, 0, 1, zeros(LARGE), LARGE, 4, 0));
    CHECK(is_pattern(NEXT(b, 4).buf, 1, LARGE));
}

TEST(a_claimed_message_goes_only_to_its_context) {
    PAIR(a, b);
    OK(send_with(a, 1, pattern(1, LARGE), LARGE, 1, 0));
    OK(send_with(a, 1, pattern(2, 8), 8, 2, 0));
    EQ(peek(b, 1, 7, FI_CLAIM).len, LARGE);
    EQ(receive_with(b, ANY, 1, NULL, 0, 7, FI_PEEK | FI_CLAIM), -FI_EINVAL);
    OK(receive_with(b, ANY, 1, zeros(8), 8, 3, 0));
    CHECK(is_pattern(NEXT(b, 3).buf, 2, 8));
    EQ(receive_with(b, ANY, 1, zeros(8), 8, 8, FI_CLAIM), -FI_EINVAL);
    OK(receive_with(b, ANY, 1, zeros(LARGE), LARGE, 7, FI_CLAIM));
    CHECK(is_pattern(NEXT(b, 7).buf, 1, LARGE));
    EQ(receive_with(b, ANY, 1, zeros(8), 8, 7, FI_CLAIM), -FI_EINVAL);
}

TEST(a_discarded_message_is_gone_and_its_send_ends) {
    PAIR(a, b);
    OK(send_with(a, 1, pattern(1, LARGE), LARGE, 1, 0));
    EQ(peek(b, 1, 2, FI_DISCARD).len, LARGE);
    NEXT(a, 1);
    OK(send_with(a, 1, pattern(1, LARGE), LARGE, 3, 0));
    peek(b, 1, 4, FI_CLAIM);
    OK(receive_with(b, ANY, 1, NULL, 0, 4, FI_CLAIM | FI_DISCARD));
    NEXT(b, 4);
    NEXT(a, 3);
    OK(receive_with(b, ANY, 1, NULL, 0, 5, FI_PEEK));
    FAILED(b, 5, FI_ENOMSG);
}

TEST(cancelling_ends_only_a_receive_that_has_no_message) {
    PAIR(a, b);
    for (int id = 1; id <= 2; id++) OK(receive_with(b, ANY, 1, zeros(8), 8, id, 0));
    OK(fi_cancel(&b->ep->fid, ID(1)));
    EQ(FAILED(b, 1, FI_ECANCELED).flags, FI_TAGGED | FI_RECV);
    OK(send_with(a, 1, pattern(1, 8), 8, 3, FI_MATCH_COMPLETE));
    OK(fi_cancel(&a->ep->fid, ID(3)));
    NEXT(a, 3);
    OK(fi_cancel(&b->ep->fid, ID(2)));
    CHECK(is_pattern(NEXT(b, 2).buf, 1, 8));
    QUIET(b);
}

TEST(match_completion_waits_for_a_receive_and_delivery_does_not) {
    PAIR(a, b);
    OK(send_with(a, 1, NULL, 0, 1, FI_MATCH_COMPLETE));
    OK(send_with(a, 2, NULL, 0, 2, FI_DELIVERY_COMPLETE));
    NEXT(a, 2);
    OK(receive_with(b, ANY, 2, NULL, 0, 3, FI_PEEK));
    NEXT(b, 3);
    QUIET(a);
    OK(receive_with(b, ANY, 1, NULL, 0, 4, 0));
    NEXT(a, 1);
}

TEST(only_a_level_above_inject_waits_for_the_peer) {
    struct stranger stranger = start_stranger();
    /* As MPICH asks, whose sends do not get that level by default. */
    setenv("PMI_RANK", "0", 1);
    struct node *a = OPEN(.tx_flags = FI_COMPLETION | FI_DELIVERY_COMPLETE);
    insert(a, stranger.name);
    uint64_t levels[] = {FI_TRANSMIT_COMPLETE, FI_DELIVERY_COMPLETE};
    /* Enough traffic that the stopped peer leaves credits for what follows. */
    for (int id = 0; id < 100; id++) OK(send_with(a, 1, zeros(3000), 3000, id, FI_DELIVERY_COMPLETE));
    for (int id = 0; id < 100; id++) NEXT(a, id);
    for (int which = 0; which < 2; which++) {
        OK(send_with(a, 1, NULL, 0, 0, FI_DELIVERY_COMPLETE));
        NEXT(a, 0);
        signal_stranger(&stranger, SIGSTOP);
        OK(fi_tsend(a->ep, NULL, 0, NULL, 0, 1, ID(1)));
        NEXT(a, 1);
        OK(send_with(a, 1, NULL, 0, 2, levels[which]));
        QUIET(a);
        signal_stranger(&stranger, SIGCONT);
        NEXT(a, 2);
    }
}

TEST(a_warm_exchange_allocates_nothing) {
    enum { ROUNDS = 300 };
    PAIR(a, b, .threading = FI_THREAD_DOMAIN, .without_caps = FI_SOURCE);
    char bytes[8] = {0}, room[2][8];
    int clean = 0;
    for (int round = 0; round < ROUNDS; round++) {
        long before = allocations;
        OK(fi_trecv(b->ep, room[0], 8, NULL, 0, 1, 0, ID(1)));
        OK(fi_trecv(a->ep, room[1], 8, NULL, 0, 1, 0, ID(2)));
        OK(fi_tsenddata(a->ep, bytes, 8, NULL, 1, 0, 1, ID(3)));
        NEXT(a, 3);
        NEXT(b, 1);
        RETRY(fi_tinjectdata(b->ep, bytes, 8, 1, 0, 1));
        NEXT(a, 2);
        OK(receive_with(a, 0, 1, NULL, 0, 4, FI_PEEK));
        FAILED(a, 4, FI_ENOMSG);
        clean += allocations == before;
    }
    /* A credit window allocates when it grows, which depends on timing. */
    CHECK(clean >= ROUNDS - 10);
}
