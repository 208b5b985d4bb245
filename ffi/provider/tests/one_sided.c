/* Reads, writes, atomics and their keys. */
#include "harness.h"

#define AT(pointer) ((uintptr_t)(pointer))

TEST(writes_and_reads_reach_a_region_by_address_or_by_offset) {
    for (int offsets = 0; offsets < 2; offsets++) {
        PAIR(a, b, .offsets = offsets);
        char *memory = zeros(LARGE + 5);
        uint64_t key = fi_mr_key(expose(b, memory, LARGE + 5, REMOTE)), place = (offsets ? 0 : AT(memory)) + 5;
        for (size_t len = 3; len <= LARGE; len *= 100000) {
            char *room = zeros(len);
            OK(fi_write(a->ep, pattern(1, len), len, NULL, 0, place, key, ID(1)));
            EQ(NEXT(a, 1).flags, FI_RMA | FI_WRITE);
            CHECK(is_pattern(memory + 5, 1, len) && memory[4] == 0 && memory[5 + len] == 0);
            OK(fi_read(a->ep, room, len, NULL, 0, place, key, ID(2)));
            EQ(NEXT(a, 2).flags, FI_RMA | FI_READ);
            CHECK(is_pattern(room, 1, len));
        }
        EQ(fi_cntr_read(a->counter), 4);
        QUIET(b);
    }
}

TEST(the_first_access_with_a_key_needs_no_call_at_its_target) {
    PAIR(a, b);
    struct fi_cq_tagged_entry entry;
    for (int id = 0; id < 3; id++) {
        char *memory = zeros(8);
        OK(fi_write(a->ep, pattern(id, 8), 8, NULL, 0, AT(memory), fi_mr_key(expose(b, memory, 8, REMOTE)), ID(1)));
        EQ(fi_cq_sread(a->cq, &entry, 1, NULL, -1), 1);
        CHECK(is_pattern(memory, id, 8));
    }
}

TEST(a_region_that_cannot_be_read_takes_only_atomics_that_fetch_nothing) {
    PAIR(a, b);
    uint64_t *word = (uint64_t *)zeros(8), key = fi_mr_key(expose(b, word, 8, FI_REMOTE_WRITE)), one = 1, earlier;
    OK(fi_atomic(a->ep, &one, 1, NULL, 0, AT(word), key, FI_UINT64, FI_SUM, ID(1)));
    OK(fi_fetch_atomic(a->ep, &one, 1, NULL, &earlier, NULL, 0, AT(word), key, FI_UINT64, FI_SUM, ID(2)));
    NEXT(a, 1);
    FAILED(a, 2, FI_EACCES);
    EQ(*word, 1);
}

TEST(local_pieces_land_back_to_back) {
    PAIR(a, b);
    char *memory = zeros(200), *bytes = pattern(1, 100), *room = zeros(100);
    struct fi_rma_iov remote = {AT(memory) + 100, 100, fi_mr_key(expose(b, memory, 200, REMOTE))};
    struct iovec from[] = {{bytes, 30}, {bytes + 30, 70}}, into[] = {{room, 99}, {room + 99, 1}};
    struct fi_msg_rma msg = {.msg_iov = from, .iov_count = 2, .rma_iov = &remote, .rma_iov_count = 1, .context = ID(1)};
    OK(fi_writemsg(a->ep, &msg, FI_DELIVERY_COMPLETE));
    OK(fi_writev(a->ep, from, NULL, 2, 0, AT(memory), remote.key, ID(2)));
    NEXT(a, 1), NEXT(a, 2);
    CHECK(is_pattern(memory, 1, 100) && is_pattern(memory + 100, 1, 100));
    msg.msg_iov = into;
    for (int which = 0; which < 2; which++) {
        memset(room, 0, 100);
        OK(which ? fi_readmsg(a->ep, &msg, 0) : fi_readv(a->ep, into, NULL, 2, 0, AT(memory), remote.key, ID(1)));
        NEXT(a, 1);
        CHECK(is_pattern(room, 1, 100));
    }
    remote.len = 99;
    EQ(fi_readmsg(a->ep, &msg, 0), -FI_EINVAL);
}

TEST(an_injected_write_is_copied_and_counted_once_it_is_in_place) {
    PAIR(a, b);
    char *memory = zeros(100), *bytes = pattern(1, 100);
    RETRY(fi_inject_write(a->ep, bytes, 100, 0, AT(memory), fi_mr_key(expose(b, memory, 100, REMOTE))));
    memset(bytes, 0, 100);
    while (fi_cntr_read(a->counter) == 0) drive();
    CHECK(is_pattern(memory, 1, 100));
    QUIET(a);
}

TEST(a_write_with_data_makes_an_entry_at_its_target_once_it_is_in_place) {
    PAIR(a, b);
    char *memory = zeros(LARGE);
    uint64_t key = fi_mr_key(expose(b, memory, LARGE, REMOTE));
    size_t sizes[] = {LARGE, 8, 0};
    for (int id = 0; id < 3; id++) {
        char *bytes = pattern(id, sizes[id]);
        RETRY(id ? fi_inject_writedata(a->ep, bytes, sizes[id], id, 0, AT(memory), key)
                 : fi_writedata(a->ep, bytes, LARGE, NULL, id, 0, AT(memory), key, ID(1)));
        struct fi_cq_tagged_entry entry = NEXT(b, 0);
        EQ(entry.flags, FI_RMA | FI_REMOTE_WRITE | FI_REMOTE_CQ_DATA);
        CHECK(entry.data == (uint64_t)id && entry.len == sizes[id] && is_pattern(memory, id, sizes[id]));
    }
}

TEST(a_write_with_data_is_not_failed_by_an_earlier_write) {
    PAIR(a, b);
    char *memory = zeros(LARGE);
    uint64_t key = fi_mr_key(expose(b, memory, LARGE, REMOTE));
    for (int id = 0; id < 2; id++) {
        size_t len = id ? LARGE : 8;
        OK(fi_write(a->ep, memory, 8, NULL, 0, AT(memory) + LARGE, key, ID(1)));
        FAILED(a, 1, FI_EACCES);
        OK(fi_writedata(a->ep, pattern(id, len), len, NULL, 7, 0, AT(memory), key, ID(2)));
        NEXT(a, 2);
        struct fi_cq_tagged_entry entry = NEXT(b, 0);
        CHECK(entry.data == 7 && entry.len == len && is_pattern(memory, id, len));
    }
    OK(fi_writedata(a->ep, memory, 8, NULL, 7, 0, AT(memory) + LARGE, key, ID(3)));
    FAILED(a, 3, FI_EACCES);
    QUIET(b);
}

TEST(only_under_open_mpi_does_an_address_outrank_its_key) {
    for (int mends = 0; mends < 2; mends++) {
        if (mends) setenv("OMPI_COMM_WORLD_RANK", "0", 1);
        PAIR(a, b);
        char *memory = zeros(32);
        struct fid_mr *closed = expose(b, memory + 8, 8, REMOTE);
        uint64_t keys[] = {fi_mr_key(closed), fi_mr_key(expose(b, memory, 8, REMOTE)), fi_mr_key(expose(b, memory + 16, 8, FI_REMOTE_READ))};
        OK(fi_close(&closed->fid));
        expose(b, memory + 8, 8, REMOTE);
        for (int id = 0; id < 3; id++) {
            OK(fi_write(a->ep, pattern(id, 8), 8, NULL, 0, AT(memory) + 8, keys[id], ID(1)));
            mends ? (void)NEXT(a, 1) : (void)FAILED(a, 1, id ? FI_EACCES : FI_EKEYREJECTED);
            EQ(is_pattern(memory + 8, id, 8), mends);
        }
        /* What no region allows stays refused. */
        OK(fi_write(a->ep, pattern(1, 8), 8, NULL, 0, AT(memory) + 16, keys[1], ID(2)));
        FAILED(a, 2, FI_EACCES);
        OK(fi_write(a->ep, pattern(1, 8), 8, NULL, 0, AT(memory) + 24, keys[1], ID(3)));
        FAILED(a, 3, FI_EACCES);
        CHECK(!memcmp(memory + 16, zeros(16), 16));
    }
}

TEST(a_refused_access_changes_nothing_and_holds_up_nothing) {
    PAIR(a, b);
    char *memory = zeros(64), *bytes = pattern(1, 64);
    struct fid_mr *closed = expose(b, memory, 64, REMOTE);
    uint64_t dead = fi_mr_key(closed), start = AT(memory);
    OK(fi_close(&closed->fid));
    uint64_t open = fi_mr_key(expose(b, memory, 64, REMOTE)), local = fi_mr_key(expose(b, memory, 64, FI_SEND));
    uint64_t readable = fi_mr_key(expose(b, memory, 64, FI_REMOTE_READ));
    uint64_t writable = fi_mr_key(expose(b, memory, 64, FI_REMOTE_WRITE));
    CHECK(open != dead);
    struct {
        uint64_t address, key;
        int error;
    } writes[] = {{start, dead, FI_EKEYREJECTED}, {start, local, FI_EKEYREJECTED}, {start, readable, FI_EACCES},
                  {start - 1, open, FI_EACCES},   {start + 57, open, FI_EACCES},   {~0ull, open, FI_EACCES}};
    for (int id = 0; id < 6; id++) {
        OK(fi_write(a->ep, bytes, 8, NULL, 0, writes[id].address, writes[id].key, ID(id)));
        FAILED(a, id, writes[id].error);
    }
    OK(fi_read(a->ep, bytes, 8, NULL, 0, start, writable, ID(1)));
    OK(fi_read(a->ep, bytes, 64, NULL, 0, start, readable, ID(2)));
    FAILED(a, 1, FI_EACCES);
    NEXT(a, 2);
    CHECK(!memcmp(bytes, zeros(64), 64));
    EQ(fi_cntr_readerr(a->counter), 7);
}

TEST(a_closed_region_is_out_of_reach_of_a_peer_that_has_used_it) {
    PAIR(a, b);
    char *memory = zeros(8);
    struct fid_mr *mr = expose(b, memory, 8, REMOTE);
    uint64_t key = fi_mr_key(mr);
    OK(fi_write(a->ep, pattern(1, 8), 8, NULL, 0, AT(memory), key, ID(1)));
    NEXT(a, 1);
    OK(fi_close(&mr->fid));
    OK(fi_write(a->ep, pattern(2, 8), 8, NULL, 0, AT(memory), key, ID(2)));
    while (fi_cntr_readerr(a->counter) == 0) drive();
    CHECK(is_pattern(memory, 1, 8));
}

TEST(a_region_is_reached_through_each_endpoint_of_its_domain_and_by_its_owner) {
    PAIR(a, b);
    char *memory = zeros(24), name[NAME_SIZE];
    struct iovec whole = {memory, 24};
    struct fid_mr *mr;
    OK(fi_mr_regattr(b->domain, &(struct fi_mr_attr){.mr_iov = &whole, .iov_count = 1, .access = REMOTE}, 0, &mr));
    struct fid_ep *later;
    OK(fi_endpoint(b->domain, b->info, &later, NULL));
    OK(fi_ep_bind(later, &b->av->fid, 0));
    OK(fi_ep_bind(later, &b->cq->fid, FI_TRANSMIT | FI_RECV));
    OK(fi_enable(later));
    OK(fi_getname(&later->fid, name, &(size_t){NAME_SIZE}));
    OK(fi_write(a->ep, pattern(0, 8), 8, NULL, insert(a, name), AT(memory), fi_mr_key(mr), ID(1)));
    NEXT(a, 1);
    OK(fi_close(&later->fid));
    OK(fi_write(a->ep, pattern(1, 8), 8, NULL, 0, AT(memory) + 8, fi_mr_key(mr), ID(2)));
    OK(fi_write(b->ep, pattern(2, 8), 8, NULL, insert(b, b->name), AT(memory) + 16, fi_mr_key(mr), ID(3)));
    NEXT(a, 2), NEXT(b, 3);
    for (int id = 0; id < 3; id++) CHECK(is_pattern(memory + 8 * id, id, 8));
}

TEST(every_atomic_call_takes_effect_in_order) {
    PAIR(a, b);
    uint64_t *word = (uint64_t *)zeros(16), key = fi_mr_key(expose(b, word, 16, REMOTE)), at = AT(word);
    uint64_t one = 1, seven = 7, fifty = 50, minus_two = -2, earlier[7];
    struct fi_ioc operand = {&one, 1}, expected = {&fifty, 1}, results[7];
    for (int id = 0; id < 7; id++) results[id] = (struct fi_ioc){&earlier[id], 1};
    struct fi_msg_atomic msg = {&operand, NULL, 1, 0, &(struct fi_rma_ioc){at, 1, key}, 1, FI_UINT64, FI_SUM, ID(1), 0};
    OK(fi_atomic(a->ep, &one, 1, NULL, 0, at, key, FI_UINT64, FI_SUM, ID(1)));
    OK(fi_atomicv(a->ep, &operand, NULL, 1, 0, at, key, FI_UINT64, FI_SUM, ID(1)));
    OK(fi_atomicmsg(a->ep, &msg, 0));
    RETRY(fi_inject_atomic(a->ep, &seven, 1, 0, at, key, FI_UINT64, FI_SUM));
    OK(fi_fetch_atomic(a->ep, &minus_two, 1, NULL, &earlier[0], NULL, 0, at, key, FI_INT64, FI_SUM, ID(1)));
    OK(fi_fetch_atomicv(a->ep, NULL, NULL, 0, &results[1], NULL, 1, 0, at, key, FI_UINT64, FI_ATOMIC_READ, ID(1)));
    OK(fi_fetch_atomicmsg(a->ep, &msg, &results[2], NULL, 1, 0));
    msg.op = FI_CSWAP;
    OK(fi_compare_atomicmsg(a->ep, &msg, &expected, NULL, 1, &results[3], NULL, 1, 0));
    OK(fi_compare_atomic(a->ep, &fifty, 1, NULL, &(uint64_t){9}, NULL, &earlier[4], NULL, 0, at, key, FI_UINT64, FI_CSWAP, ID(1)));
    OK(fi_compare_atomicv(a->ep, &operand, NULL, 1, &expected, NULL, 1, &results[5], NULL, 1, 0, at, key, FI_INT64, FI_CSWAP, ID(1)));
    for (int id = 0; id < 9; id++) EQ(NEXT(a, 1).flags, FI_ATOMIC | (id < 3 ? FI_WRITE : FI_READ));
    CHECK(!memcmp(earlier, (uint64_t[]){10, 8, 8, 9, 9, 50}, 6 * 8));
    EQ(*word, 1);

    OK(fi_atomic(a->ep, &one, 1, NULL, 0, at + 4, key, FI_UINT64, FI_SUM, ID(2)));
    OK(fi_atomic(a->ep, &one, 1, NULL, 0, at, key, FI_UINT64, FI_SUM, ID(3)));
    FAILED(a, 2, FI_EINVAL);
    NEXT(a, 3);
    EQ(fi_atomic(a->ep, earlier, 2, NULL, 0, at, key, FI_UINT64, FI_SUM, NULL), -FI_EMSGSIZE);
    EQ(fi_fetch_atomic(a->ep, &one, 1, NULL, NULL, NULL, 0, at, key, FI_UINT64, FI_SUM, NULL), -FI_EINVAL);
}

TEST(an_atomic_is_valid_exactly_if_it_can_be_posted) {
    PAIR(a, b);
    uint64_t *word = (uint64_t *)zeros(8), key = fi_mr_key(expose(b, word, 8, REMOTE)), value[8] = {0}, valid = 0;
    for (int type = FI_INT8; type <= FI_LONG_DOUBLE_COMPLEX; type++) {
        for (int op = FI_MIN; op <= FI_MSWAP; op++) {
            size_t counts[3];
            struct fi_atomic_attr attr;
            uint64_t families[] = {0, FI_FETCH_ATOMIC, FI_COMPARE_ATOMIC};
            int said[] = {fi_atomicvalid(a->ep, type, op, &counts[0]), fi_fetch_atomicvalid(a->ep, type, op, &counts[1]),
                          fi_compare_atomicvalid(a->ep, type, op, &counts[2])};
            EQ(fi_atomic(a->ep, value, 1, NULL, 0, AT(word), key, type, op, NULL), said[0]);
            EQ(fi_fetch_atomic(a->ep, value, 1, NULL, value, NULL, 0, AT(word), key, type, op, NULL), said[1]);
            EQ(fi_compare_atomic(a->ep, value, 1, NULL, value, NULL, value, NULL, 0, AT(word), key, type, op, NULL), said[2]);
            for (int family = 0; family < 3; family++) {
                EQ(fi_query_atomic(a->domain, type, op, &attr, families[family]), said[family]);
                CHECK(said[family] ? said[family] == -FI_EOPNOTSUPP : counts[family] == 1 && attr.count == 1 && attr.size == (type == FI_INT32 || type == FI_UINT32 || type == FI_FLOAT ? 4 : 8));
                valid += !said[family];
            }
        }
    }
    /* An integer has 11 updates, those and a read as fetches, and a swap. A float lacks the 3 on bits. */
    EQ(valid, 4 * 24 + 2 * 18);
    while (valid--) NEXT(a, 0);
}
