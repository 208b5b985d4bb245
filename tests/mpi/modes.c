// The other ways to send and receive: buffered, ready, persistent and partitioned, and across groups.

#include "check.h"

CASE(buffered_sends_end_before_their_receives) {
    int room = COUNT(sizes) * (LARGE + MPI_BSEND_OVERHEAD) + 4096;
    void *buffer = malloc(room);
    char *in = malloc(LARGE);
    MPI_Buffer_attach(buffer, room);
    // The later rounds need the room that the earlier ones have given back.
    for (int round = 0; round < 12; round++) {
        for (int i = 0; i < COUNT(sizes); i++) {
            char *out = pattern(rank + i, sizes[i]);
            MPI_Request send = MPI_REQUEST_NULL;
            if (round % 2) MPI_Bsend(out, sizes[i], MPI_BYTE, next, i, WORLD);
            else MPI_Ibsend(out, sizes[i], MPI_BYTE, next, i, WORLD, &send);
            MPI_Wait(&send, MPI_STATUS_IGNORE);
            free(memset(out, 0, sizes[i]));
        }
        MPI_Barrier(WORLD);
        for (int i = COUNT(sizes) - 1; i >= 0; i--) {
            MPI_Recv(in, LARGE, MPI_BYTE, previous, i, WORLD, MPI_STATUS_IGNORE);
            CHECK(has_pattern(in, previous + i, sizes[i]));
        }
        MPI_Barrier(WORLD);
    }
    MPI_Buffer_detach(&buffer, &room);
    free(buffer), free(in);
}

static void start_twice(int (*init)(const void *, int, MPI_Datatype, int, int, MPI_Comm, MPI_Request *)) {
    int room = 4 * (LARGE + MPI_BSEND_OVERHEAD);
    void *buffer = malloc(room);
    char *out = pattern(-1, LARGE), *in = malloc(2 * LARGE);
    MPI_Buffer_attach(buffer, room);
    for (int i = 0; i < COUNT(sizes); i++) {
        int len = sizes[i];
        MPI_Request requests[2];
        MPI_Status statuses[2];
        MPI_Datatype spaced;
        MPI_Type_vector(len, 1, 2, MPI_BYTE, &spaced);
        MPI_Type_commit(&spaced);
        MPI_Recv_init(in, 1, spaced, MPI_ANY_SOURCE, i, WORLD, &requests[0]);
        init(out, len, MPI_BYTE, next, i, WORLD, &requests[1]);
        MPI_Type_free(&spaced);
        for (int round = 0; round < 2; round++) {
            for (int j = 0; j < len; j++) out[j] = pattern_at(rank + round, j);
            MPI_Start(&requests[0]);
            MPI_Barrier(WORLD);
            MPI_Startall(1, &requests[1]);
            MPI_Waitall(2, requests, statuses);
            CHECK(statuses[0].MPI_SOURCE == previous && count_of(&statuses[0], MPI_BYTE) == len);
            for (int j = 0; j < len; j++) CHECK(in[2 * j] == pattern_at(previous + round, j));
        }
        MPI_Request_free(&requests[0]), MPI_Request_free(&requests[1]);
    }
    MPI_Buffer_detach(&buffer, &room);
    free(buffer), free(out), free(in);
}

CASE(persistent_requests_start_again) { start_twice(MPI_Send_init), start_twice(MPI_Ssend_init), start_twice(MPI_Rsend_init); }

CASE(persistent_buffered_sends_start_again) { start_twice(MPI_Bsend_init); }

CASE(a_cancelled_persistent_receive_starts_again) {
    int got = -1, cancelled;
    MPI_Request receive;
    MPI_Status status;
    MPI_Recv_init(&got, 1, MPI_INT, previous, 0, WORLD, &receive);
    for (int round = 0; round < 2; round++) {
        MPI_Start(&receive);
        if (round == 0) MPI_Cancel(&receive);
        else MPI_Send(&rank, 1, MPI_INT, next, 0, WORLD);
        MPI_Wait(&receive, &status);
        MPI_Test_cancelled(&status, &cancelled);
        CHECK(round == 0 ? cancelled && got == -1 : !cancelled && got == previous);
        MPI_Barrier(WORLD);
    }
    MPI_Request_free(&receive);
}

#if MPI_VERSION >= 4 || OMPI_MAJOR_VERSION >= 5
CASE(partitions_arrive_in_any_order) {
    enum { PARTS = 4, EACH = 20000 };
    char *out = pattern(-1, PARTS * EACH), *in = malloc(PARTS * EACH);
    MPI_Request requests[2];
    MPI_Status statuses[2];
    MPI_Psend_init(out, PARTS, EACH, MPI_CHAR, next, 0, WORLD, MPI_INFO_NULL, &requests[0]);
    MPI_Precv_init(in, PARTS, EACH, MPI_CHAR, previous, 0, WORLD, MPI_INFO_NULL, &requests[1]);
    for (int round = 0; round < 3; round++) {
        MPI_Startall(2, requests);
        for (int part = PARTS - 1; part >= 0; part--) {
            for (int j = part * EACH; j < (part + 1) * EACH; j++) out[j] = pattern_at(rank + round, j);
            MPI_Pready(part, requests[0]);
        }
        MPI_Waitall(2, requests, statuses);
        CHECK(has_pattern(in, previous + round, PARTS * EACH));
    }
    MPI_Request_free(&requests[0]), MPI_Request_free(&requests[1]);
    free(out), free(in);
}
#endif

// The new communicator must not get the old one's id while that has a receive.
CASE(a_receive_outlives_its_communicator) {
    int late = -1, got;
    MPI_Comm old, new;
    MPI_Request receive;
    MPI_Comm_dup(WORLD, &old);
    if (rank == 0) {
        MPI_Irecv(&late, 1, MPI_INT, MPI_ANY_SOURCE, 0, old, &receive);
        MPI_Comm_free(&old);
    }
    MPI_Comm_dup(MPI_COMM_SELF, &new);
    MPI_Sendrecv(&next, 1, MPI_INT, 0, 0, &got, 1, MPI_INT, 0, 0, new, MPI_STATUS_IGNORE);
    MPI_Barrier(WORLD);
    if (rank == 2) MPI_Send(&rank, 1, MPI_INT, 0, 0, old);
    if (rank == 0) MPI_Wait(&receive, MPI_STATUS_IGNORE);
    else MPI_Comm_free(&old);
    CHECK(got == next && late == (rank == 0 ? 2 : -1));
    MPI_Comm_free(&new);
}

CASE(a_wildcard_receive_takes_nothing_from_a_collective) {
    int got, sum, done;
    MPI_Request receive;
    MPI_Irecv(&got, 1, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &receive);
    MPI_Allreduce(&rank, &sum, 1, MPI_INT, MPI_SUM, WORLD);
    MPI_Test(&receive, &done, MPI_STATUS_IGNORE);
    CHECK(sum == 6 && !done);
    MPI_Barrier(WORLD);
    MPI_Send(&rank, 1, MPI_INT, next, 32767, WORLD);
    MPI_Wait(&receive, MPI_STATUS_IGNORE);
    CHECK(got == previous);
}
