// Ranks that stay away for longer than any default deadline. Each must be a job's only case.

#include <signal.h>
#include <unistd.h>

#include "check.h"

// Ranks 0 and 1 go straight on to MPI_Finalize. The small sends are more than a receiver will hold.
CASE(a_late_receiver_gets_what_a_finalizing_rank_sent) {
    enum { MIB = 1 << 20, SMALL = 2048, SMALL_COUNT = 40000 };
    int len = rank % 2 ? SMALL : MIB, count = rank % 2 ? SMALL_COUNT : 1;
    // A freed request's buffer is in use until the end.
    char *out = pattern(1, len + 251), *in = malloc(len);
    if (rank >= 2) sleep(15);
    for (int i = 0; i < count; i++) {
        if (rank < 2) {
            MPI_Request send;
            MPI_Isend(out + i % 251, len, MPI_BYTE, rank + 2, 0, WORLD, &send);
            MPI_Request_free(&send);
        } else {
            MPI_Recv(in, len, MPI_BYTE, rank - 2, 0, WORLD, MPI_STATUS_IGNORE);
            CHECK(memcmp(in, out + i % 251, len) == 0);
        }
    }
    free(in);
}

// These jobs run beside others, so they wait without spinning.
static void wait_idly(MPI_Request *request) {
    for (int done = 0; MPI_Test(request, &done, MPI_STATUS_IGNORE), !done;) usleep(20000);
}

CASE(a_stopped_rank_is_waited_for_at_first_contact) {
    int size, len = sizes[rank % 2 ? 1 : COUNT(sizes) - 1];
    MPI_Comm_size(WORLD, &size);
    int stopped = size - 1;
    char *out = pattern(rank, len), *in = malloc(LARGE), command[64];
    MPI_Request request;
    if (rank == stopped) {
        snprintf(command, sizeof command, "(sleep 45; kill -CONT %d) &", getpid());
        CHECK(system(command) == 0);
        raise(SIGSTOP);
        for (int from = 0; from < stopped; from++) {
            MPI_Status status;
            MPI_Recv(in, LARGE, MPI_BYTE, from, 0, WORLD, &status);
            CHECK(has_pattern(in, from, count_of(&status, MPI_BYTE)));
            MPI_Send(NULL, 0, MPI_BYTE, from, 0, WORLD);
        }
    } else {
        sleep(2);
        MPI_Isend(out, len, MPI_BYTE, stopped, 0, WORLD, &request);
        wait_idly(&request);
        MPI_Irecv(NULL, 0, MPI_BYTE, stopped, 0, WORLD, &request);
        wait_idly(&request);
    }
    free(out), free(in);
}
