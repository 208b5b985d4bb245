// Communicators, and the collectives that overlap or follow a topology.

#include "check.h"

static int sum_over(MPI_Comm comm) {
    int sum;
    MPI_Allreduce(&rank, &sum, 1, MPI_INT, MPI_SUM, comm);
    return sum;
}

CASE(new_communicators_keep_their_messages_apart) {
    MPI_Comm copies[20], reversed;
    MPI_Request sends[COUNT(copies)], duplication;
    MPI_Status status;
    int numbers[COUNT(copies)], got;
    MPI_Comm_idup(WORLD, &copies[0], &duplication);
    MPI_Wait(&duplication, MPI_STATUS_IGNORE);
    for (int i = 1; i < COUNT(copies); i++) MPI_Comm_dup(copies[i - 1], &copies[i]);
    for (int i = 0; i < COUNT(copies); i++) {
        numbers[i] = i;
        MPI_Isend(&numbers[i], 1, MPI_INT, next, 0, copies[i], &sends[i]);
    }
    for (int i = COUNT(copies) - 1; i >= 0; i--) {
        MPI_Recv(&got, 1, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, copies[i], MPI_STATUS_IGNORE);
        CHECK(got == i);
    }
    for (int i = 0; i < COUNT(copies); i++) MPI_Wait(&sends[i], MPI_STATUS_IGNORE), MPI_Comm_free(&copies[i]);

    // A status gives the source's rank in the communicator, not in the world.
    MPI_Comm_split(WORLD, 0, -rank, &reversed);
    MPI_Sendrecv(&rank, 1, MPI_INT, RANKS - 1 - next, 0, &got, 1, MPI_INT, MPI_ANY_SOURCE, 0, reversed, &status);
    CHECK(got == previous && status.MPI_SOURCE == RANKS - 1 - previous);
    MPI_Comm_free(&reversed);
}

CASE(groups_split_join_and_merge) {
    MPI_Comm half, between, merged, some;
    MPI_Group world, others;
    MPI_Comm_split(WORLD, rank % 2, rank, &half);
    CHECK(sum_over(half) == (rank % 2 ? 4 : 2));
    MPI_Intercomm_create(half, 0, WORLD, 1 - rank % 2, 5, &between);
    CHECK(sum_over(between) == (rank % 2 ? 2 : 4));
    MPI_Intercomm_merge(between, rank % 2, &merged);
    CHECK(sum_over(merged) == 6);
    MPI_Comm_free(&merged), MPI_Comm_free(&between), MPI_Comm_free(&half);

    MPI_Comm_group(WORLD, &world);
    MPI_Group_excl(world, 1, (int[]){1}, &others);
    if (rank != 1) {
        MPI_Comm_create_group(WORLD, others, 0, &some);
        CHECK(sum_over(some) == 5);
        MPI_Comm_free(&some);
    }
    MPI_Group_free(&others), MPI_Group_free(&world);
}

CASE(non_blocking_collectives_overlap) {
    static long terms[40000], sums[40000];
    for (int i = 1; i < COUNT(sizes); i++) {
        int len = sizes[i], count = len / sizeof *terms;
        char *broadcast = pattern(rank, len), *out = malloc(RANKS * len), *in = calloc(RANKS, len);
        for (int j = 0; j < count; j++) terms[j] = j + rank;
        for (int j = 0; j < RANKS * len; j++) out[j] = pattern_at(rank * RANKS + j / len, j % len);
        MPI_Request requests[4];
        MPI_Ibcast(broadcast, len, MPI_BYTE, 2, WORLD, &requests[0]);
        MPI_Iallreduce(terms, sums, count, MPI_LONG, MPI_SUM, WORLD, &requests[1]);
        MPI_Ibarrier(WORLD, &requests[2]);
        MPI_Ialltoall(out, len, MPI_BYTE, in, len, MPI_BYTE, WORLD, &requests[3]);
        // Each rank waits in its own order.
        for (int j = 0; j < 4; j++) MPI_Wait(&requests[(j + rank) % 4], MPI_STATUS_IGNORE);
        CHECK(has_pattern(broadcast, 2, len));
        for (int j = 0; j < count; j++) CHECK(sums[j] == RANKS * j + 6);
        for (int j = 0; j < RANKS; j++) CHECK(has_pattern(in + j * len, j * RANKS + rank, len));
        free(broadcast), free(out), free(in);
    }
}

CASE(neighbourhood_collectives_follow_the_topology) {
    MPI_Comm ring, graph;
    MPI_Request request;
    int near[2], across = (rank + 2) % RANKS;
    MPI_Cart_create(WORLD, 1, (int[]){RANKS}, (int[]){1}, 0, &ring);
    MPI_Neighbor_allgather(&rank, 1, MPI_INT, near, 1, MPI_INT, ring);
    CHECK(near[0] == previous && near[1] == next);

    int sources[] = {previous, across}, targets[] = {next, across}, weights[] = {1, 1};
    int lens[] = {LARGE, 8}, offsets[] = {0, LARGE};
    char *out = pattern(rank, LARGE + 8), *in = calloc(LARGE + 8, 1);
    MPI_Dist_graph_create_adjacent(WORLD, 2, sources, weights, 2, targets, weights, MPI_INFO_NULL, 0, &graph);
    MPI_Ineighbor_alltoallv(out, lens, offsets, MPI_BYTE, in, lens, offsets, MPI_BYTE, graph, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    CHECK(has_pattern(in, previous, LARGE));
    for (int i = LARGE; i < LARGE + 8; i++) CHECK(in[i] == pattern_at(across, i));
    MPI_Comm_free(&graph), MPI_Comm_free(&ring);
    free(out), free(in);
}
