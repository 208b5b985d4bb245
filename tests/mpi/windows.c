// One-sided communication.

#include <unistd.h>

#include "check.h"

// Each rank makes two puts and two gets of each size but the empty one. ci/mpi counts them.
static void put_and_get(MPI_Win window, char *memory) {
    for (int i = 1; i < COUNT(sizes); i++) {
        int len = sizes[i];
        char *out = pattern(rank + i, len), *in = pattern(-1, len);
        MPI_Win_fence(0, window);
        MPI_Put(out, len, MPI_BYTE, next, 8, len, MPI_BYTE, window);
        MPI_Win_fence(0, window);
        CHECK(has_pattern(memory + 8, previous + i, len));
        MPI_Get(in, len, MPI_BYTE, next, 8, len, MPI_BYTE, window);
        MPI_Win_fence(MPI_MODE_NOSUCCEED, window);
        CHECK(has_pattern(in, rank + i, len));

        MPI_Barrier(WORLD);
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, previous, 0, window);
        MPI_Put(out, len, MPI_BYTE, previous, 0, len, MPI_BYTE, window);
        MPI_Win_flush(previous, window);
        memset(in, 0, len);
        MPI_Get(in, len, MPI_BYTE, previous, 0, len, MPI_BYTE, window);
        MPI_Win_unlock(previous, window);
        CHECK(has_pattern(in, rank + i, len));
        MPI_Barrier(WORLD);
        free(out), free(in);
    }
    MPI_Win_free(&window);
}

CASE(puts_and_gets_reach_a_created_window) {
    MPI_Win window;
    char *memory = calloc(LARGE + 8, 1);
    MPI_Win_create(memory, LARGE + 8, 1, MPI_INFO_NULL, WORLD, &window);
    put_and_get(window, memory);
    free(memory);
}

CASE(puts_and_gets_reach_an_allocated_window) {
    MPI_Win window;
    char *memory;
    MPI_Win_allocate(LARGE + 8, 1, MPI_INFO_NULL, WORLD, &memory, &window);
    put_and_get(window, memory);
}

CASE(atomics_on_one_word_lose_no_update) {
    enum { ROUNDS = 25 };
    static long words[2];
    long one = 1, ticket, tickets = 0, mark = rank + 1, unmarked = 0, found;
    MPI_Win window;
    MPI_Win_create(words, sizeof words, sizeof *words, MPI_INFO_NULL, WORLD, &window);
    MPI_Win_lock_all(0, window);
    for (int i = 0; i < ROUNDS; i++) {
        MPI_Fetch_and_op(&one, &ticket, MPI_LONG, 0, 0, MPI_SUM, window);
        MPI_Win_flush(0, window);
        tickets += ticket;
    }
    MPI_Compare_and_swap(&mark, &unmarked, &found, MPI_LONG, 0, 1, window);
    MPI_Win_unlock_all(window);
    MPI_Win_free(&window);
    long totals[] = {tickets, found == 0};
    MPI_Allreduce(MPI_IN_PLACE, totals, 2, MPI_LONG, MPI_SUM, WORLD);
    CHECK(totals[0] == RANKS * ROUNDS * (RANKS * ROUNDS - 1) / 2 && totals[1] == 1);
}

// TEST_RANKS_PER_NODE says how many ranks the MPI should take to share memory.
CASE(a_shared_window_is_read_in_place_beside_messages) {
    MPI_Comm node;
    MPI_Win window;
    int size, *mine, *theirs, unit, sum = 0, expected;
    MPI_Aint len;
    MPI_Comm_split_type(WORLD, MPI_COMM_TYPE_SHARED, rank, MPI_INFO_NULL, &node);
    MPI_Comm_size(node, &size);
    CHECK(size == atoi(getenv("TEST_RANKS_PER_NODE")));
    if (size == RANKS) {
        MPI_Win_allocate_shared(sizeof *mine, sizeof *mine, MPI_INFO_NULL, WORLD, &mine, &window);
        MPI_Win_free(&window);
    }
    MPI_Win_allocate_shared(sizeof *mine, sizeof *mine, MPI_INFO_NULL, node, &mine, &window);
    MPI_Win_lock_all(MPI_MODE_NOCHECK, window);
    MPI_Sendrecv(&rank, 1, MPI_INT, next, 0, mine, 1, MPI_INT, previous, 0, WORLD, MPI_STATUS_IGNORE);
    MPI_Win_sync(window);
    MPI_Allreduce(&previous, &expected, 1, MPI_INT, MPI_SUM, node);
    MPI_Win_sync(window);
    for (int i = 0; i < size; i++) {
        MPI_Win_shared_query(window, i, &len, &unit, &theirs);
        sum += *theirs;
    }
    CHECK(sum == expected);
    MPI_Win_unlock_all(window);
    MPI_Win_free(&window);
    MPI_Comm_free(&node);
}

// Each new page lies below the others, so it moves every entry of Open MPI's sorted table. The first
// access to a page waits for its owner to poll, and the owner attaches the next page before it does.
// The pause also keeps the attach clear of Open MPI 5's own search of that table, which has no lock.
CASE(a_dynamic_window_grows_while_others_update_it) {
    enum { PAGES = 12, PAGE = 4096, STRIDE = 2 * PAGE };
    MPI_Win window;
    MPI_Aint mine, tops[RANKS];
    long one = 1, earlier;
    char *memory = memset(aligned_alloc(PAGE, PAGES * STRIDE), 0, PAGES * STRIDE), *top = memory + (PAGES - 1) * STRIDE;
    MPI_Win_create_dynamic(MPI_INFO_NULL, WORLD, &window);
    for (int page = 0; page < 2; page++) MPI_Win_attach(window, top - page * STRIDE, PAGE);
    MPI_Get_address(top, &mine);
    MPI_Allgather(&mine, 1, MPI_AINT, tops, 1, MPI_AINT, WORLD);
    MPI_Win_lock_all(0, window);
    for (int page = 1; page < PAGES - 1; page++) {
        for (int owner = 0; owner < RANKS; owner++) {
            MPI_Barrier(WORLD);
            if (rank == owner) {
                usleep(10000);
                MPI_Win_attach(window, top - (page + 1) * STRIDE, PAGE);
            } else {
                MPI_Fetch_and_op(&one, &earlier, MPI_LONG, owner, tops[owner] - page * STRIDE, MPI_SUM, window);
                MPI_Win_flush(owner, window);
            }
        }
    }
    MPI_Win_unlock_all(window);
    MPI_Barrier(WORLD);
    for (int page = 0; page < PAGES; page++) {
        MPI_Win_detach(window, top - page * STRIDE);
        CHECK(*(long *)(top - page * STRIDE) == (page > 0 && page < PAGES - 1 ? RANKS - 1 : 0));
    }
    MPI_Win_free(&window);
    free(memory);
}

// The same with no pause, and always on the highest page, whose entry every attach moves.
CASE(pml_lets_every_rank_attach_while_all_update_its_first_page) {
    enum { PAGES = 48, PAGE = 4096, STRIDE = 2 * PAGE, ROUNDS = 4, UPDATES = 3 };
    MPI_Win window;
    MPI_Aint mine, tops[RANKS];
    long one = 1, earlier;
    char *memory = memset(aligned_alloc(PAGE, PAGES * STRIDE), 0, PAGES * STRIDE), *top = memory + (PAGES - 1) * STRIDE;
    MPI_Win_create_dynamic(MPI_INFO_NULL, WORLD, &window);
    MPI_Win_attach(window, top, PAGE);
    MPI_Get_address(top, &mine);
    MPI_Allgather(&mine, 1, MPI_AINT, tops, 1, MPI_AINT, WORLD);
    MPI_Win_lock_all(0, window);
    for (int round = 0; round < ROUNDS; round++) {
        for (int page = 1; page < PAGES; page++) {
            MPI_Win_attach(window, top - page * STRIDE, PAGE);
            for (int other = 1; other <= UPDATES; other++) {
                int owner = (rank + other) % RANKS;
                MPI_Fetch_and_op(&one, &earlier, MPI_LONG, owner, tops[owner], MPI_SUM, window);
                MPI_Win_flush(owner, window);
            }
        }
        for (int page = 1; page < PAGES; page++) MPI_Win_detach(window, top - page * STRIDE);
    }
#if OMPI_MAJOR_VERSION >= 5
    // An address that is really wrong still fails.
    int class;
    MPI_Win_set_errhandler(window, MPI_ERRORS_RETURN);
    MPI_Error_class(MPI_Put(&one, 1, MPI_LONG, next, tops[next] + PAGE, 1, MPI_LONG, window), &class);
    CHECK(class == MPI_ERR_RMA_RANGE);
#endif
    MPI_Win_unlock_all(window);
    MPI_Barrier(WORLD);
    MPI_Win_detach(window, top);
    CHECK(*(long *)top == ROUNDS * (PAGES - 1) * UPDATES);
    MPI_Win_free(&window);
    free(memory);
}
