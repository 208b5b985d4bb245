// A program that never calls MPI_Init.

#include "check.h"

#if MPI_VERSION >= 4 || OMPI_MAJOR_VERSION >= 5
static MPI_Comm from_set(MPI_Session session, const char *set, const char *tag) {
    MPI_Group group;
    MPI_Comm comm;
    MPI_Group_from_session_pset(session, set, &group);
    MPI_Comm_create_from_group(group, tag, MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &comm);
    MPI_Group_free(&group);
    return comm;
}

static void pass_round(MPI_Comm comm) {
    for (int i = 0; i < COUNT(sizes); i++) {
        char *out = pattern(rank, sizes[i]), *in = pattern(-1, sizes[i]);
        MPI_Status status;
        MPI_Sendrecv(out, sizes[i], MPI_BYTE, (rank + 1) % RANKS, i, in, sizes[i], MPI_BYTE, MPI_ANY_SOURCE, i, comm, &status);
        CHECK(status.MPI_SOURCE == (rank + RANKS - 1) % RANKS && has_pattern(in, status.MPI_SOURCE, sizes[i]));
        free(out), free(in);
    }
}

// The even ranks meet the odd ones.
static void cross_between_groups(MPI_Comm whole, const char *tag) {
    MPI_Group all, sides[2];
    MPI_Comm between;
    int got;
    MPI_Comm_group(whole, &all);
    for (int side = 0; side < 2; side++) MPI_Group_incl(all, 2, (int[]){side, side + 2}, &sides[side]);
    MPI_Intercomm_create_from_groups(sides[rank % 2], 0, sides[1 - rank % 2], 0, tag, MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &between);
    MPI_Sendrecv(&rank, 1, MPI_INT, rank / 2, 0, &got, 1, MPI_INT, rank / 2, 0, between, MPI_STATUS_IGNORE);
    CHECK(got == (rank ^ 1));
    MPI_Comm_free(&between);
    MPI_Group_free(&all), MPI_Group_free(&sides[0]), MPI_Group_free(&sides[1]);
}

// `main` starts no MPI for this one, so it must be a job's only case.
CASE(sessions_come_and_go_with_no_world) {
    // The second round starts the MPI again.
    for (int round = 0; round < 2; round++) {
        MPI_Session session;
        MPI_Comm own[RANKS], copy;
        MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &session);
        MPI_Comm first = from_set(session, "mpi://WORLD", round ? "first again" : "first");
        MPI_Comm_rank(first, &rank);
        // So that each rank has another id for the next communicator.
        MPI_Comm self;
        MPI_Comm_split(first, rank, 0, &self);
        for (int i = 0; i < rank; i++) MPI_Comm_dup(self, &own[i]);
        MPI_Comm second = from_set(session, "mpi://WORLD", round ? "second again" : "second");
        MPI_Comm_dup(second, &copy);
        pass_round(first), pass_round(second), pass_round(copy);
        cross_between_groups(second, round ? "between again" : "between");
        for (int i = 0; i < rank; i++) MPI_Comm_free(&own[i]);
        MPI_Comm_free(&self), MPI_Comm_free(&copy), MPI_Comm_free(&second), MPI_Comm_disconnect(&first);
        MPI_Session_finalize(&session);
    }
}

#endif
