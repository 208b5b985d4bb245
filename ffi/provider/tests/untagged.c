/* Untagged messages, and buffers that take many. */
#include "harness.h"

static ssize_t post_multi(struct node *at, fi_addr_t from, void *room, size_t len, int id) {
    struct iovec iov = {room, len};
    struct fi_msg msg = {.msg_iov = &iov, .iov_count = 1, .addr = from, .context = ID(id)};
    return fi_recvmsg(at->ep, &msg, FI_MULTI_RECV);
}

static void set_least_room(struct node *at, size_t room) {
    size_t found = 0, len = sizeof found;
    OK(fi_setopt(&at->ep->fid, FI_OPT_ENDPOINT, FI_OPT_MIN_MULTI_RECV, &room, sizeof room));
    OK(fi_getopt(&at->ep->fid, FI_OPT_ENDPOINT, FI_OPT_MIN_MULTI_RECV, &found, &len));
    EQ(found, room);
}

TEST(every_untagged_call_delivers_in_order_and_no_tagged_receive_takes_part) {
    PAIR(a, b);
    OK(fi_trecv(b->ep, zeros(8), 8, NULL, ANY, 0, ~0ull, ID(9)));
    struct iovec from[] = {{pattern(2, 8), 8}, {pattern(3, 8), 8}};
    RETRY(fi_send(a->ep, pattern(0, 8), 8, NULL, 0, ID(0)));
    RETRY(fi_senddata(a->ep, pattern(1, 8), 8, NULL, 1, 0, ID(1)));
    RETRY(fi_sendv(a->ep, &from[0], NULL, 1, 0, ID(2)));
    RETRY(fi_sendmsg(a->ep, &(struct fi_msg){&from[1], NULL, 1, 0, ID(3), 3}, FI_REMOTE_CQ_DATA));
    RETRY(fi_inject(a->ep, pattern(4, 8), 8, 0));
    RETRY(fi_injectdata(a->ep, pattern(5, 8), 8, 5, 0));
    for (int id = 0; id < 6; id++) {
        struct iovec into = {zeros(8), 8};
        OK(id < 3 ? fi_recv(b->ep, into.iov_base, 8, NULL, 0, ID(id)) : fi_recvv(b->ep, &into, NULL, 1, ANY, ID(id)));
        struct fi_cq_tagged_entry entry = NEXT(b, id);
        EQ(entry.flags, FI_MSG | FI_RECV | (id % 2 ? FI_REMOTE_CQ_DATA : 0));
        CHECK(is_pattern(into.iov_base, id, 8) && (id % 2 == 0 || entry.data == (uint64_t)id));
        if (id < 4) EQ(NEXT(a, id).flags, FI_MSG | FI_SEND);
    }
    QUIET(a);
}

TEST(a_multi_buffer_is_filled_and_released_before_later_receives_get_anything) {
    PAIR(a, b);
    size_t sizes[] = {10, LARGE, 41, 5, 7};
    char *first = zeros(LARGE + 100), *plain = zeros(100), *second = zeros(100);
    char *places[] = {first, first + 10, first + 10 + LARGE, plain, second};
    int ids[] = {1, 1, 1, 2, 3};
    set_least_room(b, 50);
    OK(post_multi(b, ANY, first, LARGE + 100, 1));
    OK(fi_recv(b->ep, plain, 100, NULL, ANY, ID(2)));
    OK(post_multi(b, ANY, second, 100, 3));
    for (int id = 0; id < 5; id++) OK(fi_send(a->ep, pattern(id, sizes[id]), sizes[id], NULL, 0, NULL));
    for (int id = 0; id < 5; id++) {
        struct fi_cq_tagged_entry entry = NEXT(b, ids[id]);
        EQ(entry.flags, FI_MSG | FI_RECV | (id == 2 ? FI_MULTI_RECV : 0));
        CHECK(entry.buf == places[id] && entry.len == sizes[id] && is_pattern(entry.buf, id, entry.len));
    }
}

TEST(a_message_too_long_for_a_multi_buffer_is_cut_and_releases_it) {
    PAIR(a, b);
    OK(post_multi(b, ANY, zeros(100), 100, 1));
    OK(post_multi(b, ANY, zeros(100), 100, 2));
    RETRY(fi_inject(a->ep, pattern(1, 150), 150, 0));
    RETRY(fi_inject(a->ep, pattern(2, 8), 8, 0));
    struct fi_cq_err_entry error = FAILED(b, 1, FI_ETRUNC);
    CHECK(error.flags & FI_MULTI_RECV && error.len == 100 && error.olen == 50);
    CHECK(is_pattern(NEXT(b, 2).buf, 2, 8));
}

TEST(cancelling_releases_a_multi_buffer_wherever_it_is_in_line) {
    PAIR(a, b);
    for (int id = 1; id <= 3; id++) OK(post_multi(b, ANY, zeros(100), 100, id));
    for (int id = 2; id >= 1; id--) {
        OK(fi_cancel(&b->ep->fid, ID(id)));
        CHECK(FAILED(b, id, FI_ECANCELED).flags & FI_MULTI_RECV);
    }
    /* A message to oneself is matched at once, so this cancellation comes too late for it. */
    OK(fi_inject(b->ep, pattern(1, 8), 8, insert(b, b->name)));
    OK(fi_cancel(&b->ep->fid, ID(3)));
    EQ(NEXT(b, 3).flags, FI_MSG | FI_RECV);
    CHECK(FAILED(b, 3, FI_ECANCELED).flags & FI_MULTI_RECV);
    RETRY(fi_inject(a->ep, NULL, 0, 0));
    QUIET(b);
}

TEST(a_multi_buffer_is_one_piece_for_any_source) {
    PAIR(a, b);
    EQ(post_multi(b, 0, zeros(100), 100, 1), -FI_EOPNOTSUPP);
    EQ(post_multi(b, ANY, NULL, 0, 1), -FI_EINVAL);
    struct iovec two[] = {{zeros(8), 8}, {zeros(8), 8}};
    EQ(fi_recvmsg(b->ep, &(struct fi_msg){.msg_iov = two, .iov_count = 2, .addr = ANY}, FI_MULTI_RECV), -FI_EINVAL);
}
