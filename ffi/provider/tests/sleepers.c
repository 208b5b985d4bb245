/* Threads that sleep in a wait while others use the same endpoint. */
#include "harness.h"

#include <poll.h>
#include <sys/resource.h>
#include <sys/syscall.h>

/* A wait has left its domain when it calls either of these. So a hook, which runs once, can do what
 * another thread might do at that very moment. */
static __thread void (*before_sleep)(void), (*in_yield)(void), (*before_idle_yield)(void);

static void run_once(void (**hook)(void)) {
    void (*run)(void) = *hook;
    *hook = NULL;
    if (run) run();
}

int poll(struct pollfd *watched, nfds_t count, int ms) {
    run_once(&before_sleep);
    return ppoll(watched, count, ms < 0 ? NULL : &(struct timespec){ms / 1000, ms % 1000 * 1000000L}, NULL);
}

int sched_yield(void) {
    run_once(&in_yield);
    return syscall(SYS_sched_yield);
}

/* An idle reader's first yield asks whether it let anyone run. One for a lock that is held does not. */
int getrusage(__rusage_who_t who, struct rusage *usage) {
    if (who == RUSAGE_THREAD) run_once(&before_idle_yield);
    return syscall(SYS_getrusage, who, usage);
}

static struct node *node;

/* More operations end than one poll takes, and the receive is the last. Then the wait's time to spin is over. */
static void end_many_operations(void) {
    for (int id = 0; id < 2000; id++) OK(send_with(node, 1, NULL, 0, 1, 0));
    OK(receive_with(node, ANY, 1, NULL, 0, 2, 0));
    usleep(5000);
}

static void take_one_entry(void) {
    struct fi_cq_tagged_entry entry;
    in_yield = end_many_operations;
    while (fi_cq_sread(node->cq, &entry, 1, NULL, 2) != 1) CHECK(in_yield);
}

TEST(a_wait_that_ends_leaves_no_other_asleep_on_a_completion) {
    node = OPEN(.unbound = true);
    OK(fi_ep_bind(node->ep, &node->av->fid, 0));
    OK(fi_ep_bind(node->ep, &node->cq->fid, FI_TRANSMIT | FI_RECV));
    OK(fi_ep_bind(node->ep, &node->counter->fid, FI_RECV));
    OK(fi_enable(node->ep));
    insert(node, node->name);
    before_sleep = take_one_entry;
    OK(fi_cntr_wait(node->counter, 1, -1));
    CHECK(!before_sleep && !in_yield);
}

static void refuse_to_yield(void) { CHECK(!"a yield"); }

/* Beside busy processes, each yield would cost the reader a time slice. */
TEST(a_reader_that_finds_entries_keeps_its_processor) {
    enum { ENTRIES = 5000 };
    node = OPEN();
    insert(node, node->name);
    for (int id = 0; id < ENTRIES; id++) OK(send_with(node, 1, NULL, 0, 1, 0));
    before_idle_yield = refuse_to_yield;
    for (int id = 0; id < ENTRIES; id++) NEXT(node, 1);
    for (int id = 0; id < ENTRIES; id++) OK(receive_with(node, ANY, 2, NULL, 0, 2, FI_PEEK));
    for (int id = 0; id < ENTRIES; id++) FAILED(node, 2, FI_ENOMSG);
}

static void signal_queue(void) { OK(fi_cq_signal(node->cq)); }

static void wait_for_a_signal(void) {
    struct fi_cq_tagged_entry entry;
    before_sleep = signal_queue;
    EQ(fi_cq_sread(node->cq, &entry, 1, NULL, -1), -FI_EAGAIN);
}

TEST(a_signal_ends_every_blocking_read) {
    struct fi_cq_tagged_entry entry;
    node = OPEN();
    before_sleep = wait_for_a_signal;
    EQ(fi_cq_sread(node->cq, &entry, 1, NULL, -1), -FI_EAGAIN);
    CHECK(!before_sleep);
}
