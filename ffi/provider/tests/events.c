/* Event queues, and descriptors to wait on. */
#include "harness.h"

#include <poll.h>

static struct fid_eq *open_events(struct node *at, enum fi_wait_obj wait) {
    struct fid_eq *eq;
    OK(fi_eq_open(at->fabric, &(struct fi_eq_attr){.flags = FI_WRITE, .wait_obj = wait}, &eq, NULL));
    return eq;
}

static bool is_readable(struct fid *handle, int ms) {
    struct pollfd watched = {.events = POLLIN};
    OK(fi_control(handle, FI_GETWAIT, &watched.fd));
    return poll(&watched, 1, ms) == 1;
}

/* Once this returns, the descriptor is unreadable or there is news. */
static void prepare_to_sleep(struct node *at, struct fid *handle) {
    do RETRY(fi_trywait(at->fabric, &handle, 1));
    while (is_readable(handle, 20));
}

TEST(an_event_queue_gives_back_what_was_written_in_order) {
    struct fid_eq *eq = open_events(OPEN(), FI_WAIT_NONE);
    char room[32];
    uint32_t kind;
    EQ(fi_eq_read(eq, &kind, room, sizeof room, 0), -FI_EAGAIN);
    for (int id = 0; id < 20; id++) EQ(fi_eq_write(eq, id, pattern(id, id), id, 0), id);
    for (int id = 0; id < 20; id++) {
        if (id > 0) EQ(fi_eq_read(eq, &kind, room, id - 1, 0), -FI_ETOOSMALL);
        EQ(fi_eq_read(eq, &kind, zeros(id), id, FI_PEEK), id);
        EQ(fi_eq_read(eq, &kind, room, sizeof room, 0), id);
        CHECK(kind == (uint32_t)id && is_pattern(room, id, id));
    }
    EQ(fi_eq_read(eq, &kind, room, sizeof room, 0), -FI_EAGAIN);
    EQ(fi_eq_write(eq, 0, NULL, 1, 0), -FI_EINVAL);
    EQ(fi_eq_sread(eq, &kind, room, sizeof room, -1, 0), -FI_ENOSYS);
    EQ(fi_control(&eq->fid, FI_GETWAIT, &kind), -FI_ENOSYS);
    OK(fi_close(&eq->fid));
}

static void *write_later(void *eq) {
    usleep(20000);
    EQ(fi_eq_write(eq, 5, "x", 1, 0), 1);
    return NULL;
}

TEST(a_written_event_ends_a_blocking_read_and_a_sleep_on_the_descriptor) {
    struct node *a = OPEN();
    struct fid_eq *eq = open_events(a, FI_WAIT_FD);
    struct fid *handle = &eq->fid;
    uint32_t kind;
    pthread_t writer;
    EQ(fi_eq_sread(eq, &kind, zeros(1), 1, 10, 0), -FI_EAGAIN);
    prepare_to_sleep(a, handle);
    OK(pthread_create(&writer, NULL, write_later, eq));
    EQ(fi_eq_sread(eq, &kind, zeros(1), 1, -1, FI_PEEK), 1);
    OK(pthread_join(writer, NULL));
    CHECK(kind == 5 && is_readable(handle, 0));
    EQ(fi_trywait(a->fabric, &handle, 1), -FI_EAGAIN);
}

/* The receiver makes no call while it sleeps, and a large message needs its side too. */
TEST(a_descriptor_wakes_its_sleeper_for_each_completion) {
    PAIR(a, b, .wait = FI_WAIT_FD);
    struct fid *handles[] = {&b->cq->fid, &b->counter->fid};
    struct fi_cq_tagged_entry entry;
    enum fi_wait_obj kind;
    OK(fi_control(handles[0], FI_GETWAITOBJ, &kind));
    EQ(kind, FI_WAIT_FD);
    for (int id = 0; id < 4; id++) {
        struct fid *handle = handles[id / 2];
        size_t len = id % 2 ? LARGE : 8;
        OK(receive_with(b, ANY, 1, zeros(len), len, 1, 0));
        prepare_to_sleep(b, handle);
        OK(send_with(a, 1, pattern(id, len), len, 2, 0));
        while (fi_cntr_read(a->counter) <= (uint64_t)id) {}
        do CHECK(is_readable(handle, -1));
        while (fi_trywait(b->fabric, &handle, 1) == 0);
        EQ(fi_trywait(b->fabric, handles, 1), -FI_EAGAIN);
        EQ(fi_cq_read(b->cq, &entry, 1), 1);
        CHECK(is_pattern(entry.buf, id, len));
    }
}

TEST(a_descriptor_tells_of_what_no_endpoint_did) {
    struct node *a = OPEN(.wait = FI_WAIT_FD);
    struct fid *queue = &a->cq->fid, *counter = &a->counter->fid, *other = &a->av->fid;
    prepare_to_sleep(a, queue), prepare_to_sleep(a, counter);
    OK(fi_cq_signal(a->cq));
    OK(fi_cntr_add(a->counter, 1));
    CHECK(is_readable(queue, 0) && is_readable(counter, 0));
    EQ(fi_trywait(a->fabric, &queue, 1), -FI_EAGAIN);
    EQ(fi_trywait(a->fabric, &counter, 1), -FI_EAGAIN);
    prepare_to_sleep(a, queue), prepare_to_sleep(a, counter);
    EQ(fi_trywait(a->fabric, &other, 1), -FI_EINVAL);
}
