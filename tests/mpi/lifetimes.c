// Processes that come late, meet through a port, or leave early.

#include <signal.h>
#include <unistd.h>

#include "check.h"

// Every rank of each side swaps a message of each size with every rank of the other.
static void talk_across(MPI_Comm between) {
    int me, remote;
    MPI_Comm_rank(between, &me);
    MPI_Comm_remote_size(between, &remote);
    char *out = pattern(me, LARGE), *in = malloc(LARGE);
    for (int i = 0; i < COUNT(sizes); i++) {
        MPI_Request sends[RANKS];
        int sources = 0;
        for (int to = 0; to < remote; to++) MPI_Isend(out, sizes[i], MPI_BYTE, to, i, between, &sends[to]);
        for (int from = 0; from < remote; from++) {
            MPI_Status status;
            MPI_Recv(in, LARGE, MPI_BYTE, MPI_ANY_SOURCE, i, between, &status);
            CHECK(count_of(&status, MPI_BYTE) == sizes[i] && has_pattern(in, status.MPI_SOURCE, sizes[i]));
            sources |= 1 << status.MPI_SOURCE;
        }
        CHECK(sources == (1 << remote) - 1);
        for (int to = 0; to < remote; to++) MPI_Wait(&sends[to], MPI_STATUS_IGNORE);
    }
    free(out), free(in);
    MPI_Comm_disconnect(&between);
}

void be_spawned(MPI_Comm parent) { talk_across(parent); }

void meet_another_job(int accepts, const char *file) {
    char port[MPI_MAX_PORT_NAME] = "";
    MPI_Comm between;
    if (rank == 0) {
        // It is a named pipe, so each side waits for the other.
        FILE *pipe = fopen(file, accepts ? "w" : "r");
        CHECK(pipe);
        if (accepts) MPI_Open_port(MPI_INFO_NULL, port);
        CHECK(accepts ? fputs(port, pipe) >= 0 : fgets(port, sizeof port, pipe) != NULL);
        fclose(pipe);
    }
    (accepts ? MPI_Comm_accept : MPI_Comm_connect)(port, MPI_INFO_NULL, 0, WORLD, &between);
    talk_across(between);
    if (rank == 0 && accepts) MPI_Close_port(port);
}

void outlive_a_peer(void) {
    char text[MPI_MAX_ERROR_STRING];
    int len;
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    MPI_Barrier(WORLD);
    if (rank == 1) raise(SIGKILL);
    MPI_Error_string(MPI_Recv(NULL, 0, MPI_BYTE, 1, 0, WORLD, MPI_STATUS_IGNORE), text, &len);
    printf("receive: %s\n", text);
    MPI_Error_string(MPI_Send(NULL, 0, MPI_BYTE, 1, 0, WORLD), text, &len);
    printf("send: %s\n", text);
    exit(0);
}

CASE(a_program_that_knows_a_ranks_port_is_not_let_in) {
    char command[4096];
    int found;
    snprintf(command, sizeof command, "tests/mpi/knock \"$(dirname '%s')/prefix/bin/verbline\" %d", program, getpid());
    CHECK(rank != 0 || system(command) == 0);
    MPI_Barrier(WORLD);
    MPI_Iprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &found, MPI_STATUS_IGNORE);
    CHECK(!found);
}

CASE(spawned_processes_talk_to_every_parent) {
    MPI_Comm children;
    MPI_Comm_spawn(program, (char *[]){"child", NULL}, 2, MPI_INFO_NULL, 0, WORLD, &children, MPI_ERRCODES_IGNORE);
    talk_across(children);
}

CASE(two_groups_connect_and_accept_twice) {
    char port[MPI_MAX_PORT_NAME] = "";
    MPI_Comm half, between;
    MPI_Comm_split(WORLD, rank % 2, rank, &half);
    if (rank == 0) MPI_Open_port(MPI_INFO_NULL, port);
    MPI_Bcast(port, sizeof port, MPI_CHAR, 0, WORLD);
    // The second time shows that a disconnection leaves the ranks able to reach each other.
    for (int round = 0; round < 2; round++) {
        (rank % 2 ? MPI_Comm_connect : MPI_Comm_accept)(port, MPI_INFO_NULL, 0, half, &between);
        talk_across(between);
    }
    if (rank == 0) MPI_Close_port(port);
    MPI_Comm_free(&half);
}

// Rank 3 goes straight on to MPI_Finalize, so this must be a job's last case.
CASE(a_rank_finalizes_while_the_others_work) {
    enum { PARTING = 20 };
    int got;
    if (rank == 3) {
        // MPI allows a small send to wait for its receive. Then this rank is only less early.
        for (int to = 0; to < 3; to++)
            for (int i = 0; i < PARTING; i++) MPI_Send(&i, 1, MPI_INT, to, 1, WORLD);
        // MPICH's receiver acknowledges these with a message, which finds this rank gone.
        for (int to = 0; to < 3; to++) {
            MPI_Request send;
            MPI_Issend(&rank, 1, MPI_INT, to, 2, WORLD, &send);
            MPI_Request_free(&send);
        }
        return;
    }
    int to = (rank + 1) % 3, from = (rank + 2) % 3;
    char *out = pattern(rank, LARGE), *in = malloc(LARGE);
    usleep(300000);
    for (int i = 0; i < PARTING; i++) {
        int len = sizes[i % COUNT(sizes)];
        memset(in, 0, len);
        MPI_Sendrecv(out, len, MPI_BYTE, to, 0, in, len, MPI_BYTE, MPI_ANY_SOURCE, 0, WORLD, MPI_STATUS_IGNORE);
        CHECK(has_pattern(in, from, len));
        MPI_Recv(&got, 1, MPI_INT, i % 2 ? 3 : MPI_ANY_SOURCE, 1, WORLD, MPI_STATUS_IGNORE);
        CHECK(got == i);
    }
    MPI_Recv(&got, 1, MPI_INT, 3, 2, WORLD, MPI_STATUS_IGNORE);
    CHECK(got == 3);
    free(out), free(in);
}
