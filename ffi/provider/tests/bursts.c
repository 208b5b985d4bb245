/* Very many operations at once, and the memory that they take. */
#include "harness.h"

#include <malloc.h>

enum { BURST = 100000, MIB = 1 << 20 };

static long heap_in_use(void) {
    struct mallinfo2 heap = mallinfo2();
    return (long)(heap.uordblks + heap.hblkhd);
}

TEST(accesses_push_back_and_a_stuck_target_stops_no_other) {
    struct stranger stuck = start_stranger();
    PAIR(a, b);
    fi_addr_t target = insert(a, stuck.name);
    char *memory = zeros(8), *bytes = pattern(1, INJECT_LIMIT);
    uint64_t key = fi_mr_key(expose(b, memory, 8, REMOTE)), accepted = 0, one = 1;
    signal_stranger(&stuck, SIGSTOP);
    long before = heap_in_use();
    while (accepted < BURST && fi_inject_write(a->ep, bytes, INJECT_LIMIT, target, stuck.address, stuck.key) == 0) accepted++;
    CHECK(heap_in_use() - before < 32 * MIB);
    EQ(fi_write(a->ep, bytes, 8, NULL, target, stuck.address, stuck.key, NULL), -FI_EAGAIN);
    EQ(fi_read(a->ep, bytes, 8, NULL, target, stuck.address, stuck.key, NULL), -FI_EAGAIN);
    EQ(fi_inject_atomic(a->ep, &one, 1, target, stuck.address, stuck.key, FI_UINT64, FI_SUM), -FI_EAGAIN);

    OK(fi_write(a->ep, bytes, 8, NULL, 0, (uintptr_t)memory, key, ID(1)));
    NEXT(a, 1);
    signal_stranger(&stuck, SIGCONT);
    /* Trying again is enough, with no read of a queue. */
    while (fi_inject_write(a->ep, bytes, 8, target, stuck.address, stuck.key) == -FI_EAGAIN) {}
    OK(fi_cntr_wait(a->counter, accepted + 2, -1));
}

TEST(refused_accesses_leave_room_for_others) {
    PAIR(a, b);
    char *memory = zeros(8);
    uint64_t key = fi_mr_key(expose(b, memory, 8, FI_REMOTE_READ));
    for (int round = 0; round < 5000; round++) {
        OK(fi_write(a->ep, memory, 8, NULL, 0, (uintptr_t)memory, key, ID(1)));
        FAILED(a, 1, FI_EACCES);
    }
}

/* The burst fills the tables of plain operations and of jobs, and then the queues. */
TEST(tables_shrink_after_a_burst) {
    PAIR(a, b);
    OK(send_with(a, 2, NULL, 0, 1, FI_DELIVERY_COMPLETE));
    NEXT(a, 1);
    long before = heap_in_use();
    for (int id = 0; id < BURST; id++) OK(receive_with(b, ANY, 1, NULL, 0, 1, 0));
    for (int id = 0; id < BURST; id++) OK(send_with(a, 1, NULL, 0, 1, FI_INJECT));
    while (fi_cntr_read(a->counter) <= BURST || fi_cntr_read(b->counter) < BURST) drive();
    CHECK(heap_in_use() - before > 8 * MIB);
    for (int id = 0; id < BURST; id++) NEXT(a, 1), NEXT(b, 1);
    /* The core shrinks its own on a later turn of its service. */
    while (heap_in_use() - before > 2 * MIB) read_for_a_while(a);
}
