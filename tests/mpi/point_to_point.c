// Sends, receives, probes and datatypes.

#include <pthread.h>
#include <signal.h>
#include <stddef.h>
#include <unistd.h>

#include "check.h"

CASE(a_synchronous_send_waits_for_its_receive) {
    for (int i = 0; i < COUNT(sizes); i++) {
        char *out = pattern(rank, sizes[i]), *in = pattern(-1, sizes[i]);
        MPI_Request send;
        int done;
        MPI_Issend(out, sizes[i], MPI_BYTE, next, i, WORLD, &send);
        // After this every message has arrived, and none has a receive.
        MPI_Probe(previous, i, WORLD, MPI_STATUS_IGNORE);
        MPI_Barrier(WORLD);
        MPI_Test(&send, &done, MPI_STATUS_IGNORE);
        CHECK(!done);
        MPI_Barrier(WORLD);
        MPI_Recv(in, sizes[i], MPI_BYTE, previous, i, WORLD, MPI_STATUS_IGNORE);
        MPI_Wait(&send, MPI_STATUS_IGNORE);
        CHECK(has_pattern(in, previous, sizes[i]));
        free(out), free(in);
    }
}

CASE(messages_of_mixed_sizes_keep_their_order) {
    enum { MESSAGES = 40 };
    MPI_Request sends[MESSAGES];
    char *out[MESSAGES], *in = malloc(LARGE);
    for (int i = 0; i < MESSAGES; i++) {
        int len = sizes[i * 3 % COUNT(sizes)];
        MPI_Isend(out[i] = pattern(i, len), len, MPI_BYTE, next, i, WORLD, &sends[i]);
    }
    for (int i = 0; i < MESSAGES; i++) {
        MPI_Status status;
        MPI_Recv(in, LARGE, MPI_BYTE, previous, MPI_ANY_TAG, WORLD, &status);
        int len = count_of(&status, MPI_BYTE);
        CHECK(status.MPI_TAG == i && len == sizes[i * 3 % COUNT(sizes)] && has_pattern(in, i, len));
    }
    for (int i = 0; i < MESSAGES; i++) MPI_Wait(&sends[i], MPI_STATUS_IGNORE), free(out[i]);
    free(in);
}

CASE(a_vector_is_received_with_another_stride) {
    // Many small blocks are packed, and a few large ones go as a list of pieces.
    static const int shapes[][2] = {{5, 1}, {20000, 3}, {3, 20000}};
    for (int s = 0; s < COUNT(shapes); s++) {
        int count = shapes[s][0], block = shapes[s][1];
        int *out = malloc(count * (block + 1) * sizeof *out), *in = calloc(count * (block + 2), sizeof *in);
        MPI_Datatype narrow, wide;
        MPI_Type_vector(count, block, block + 1, MPI_INT, &narrow);
        MPI_Type_vector(count, block, block + 2, MPI_INT, &wide);
        MPI_Type_commit(&narrow), MPI_Type_commit(&wide);
        for (int i = 0; i < count * (block + 1); i++) out[i] = RANKS * (i + 1) + rank;
        MPI_Sendrecv(out, 1, narrow, next, 0, in, 1, wide, previous, 0, WORLD, MPI_STATUS_IGNORE);
        for (int i = 0; i < count * (block + 2); i++) {
            int row = i / (block + 2), column = i % (block + 2);
            CHECK(in[i] == (column < block ? RANKS * (row * (block + 1) + column + 1) + previous : 0));
        }
        MPI_Type_free(&narrow), MPI_Type_free(&wide);
        free(out), free(in);
    }
}

struct particle {
    char kind;
    double place[2];
    short unsent;
};

static MPI_Datatype particle_type(void) {
    MPI_Datatype fields, type;
    MPI_Aint offsets[] = {offsetof(struct particle, kind), offsetof(struct particle, place)};
    MPI_Type_create_struct(2, (int[]){1, 2}, offsets, (MPI_Datatype[]){MPI_CHAR, MPI_DOUBLE}, &fields);
    MPI_Type_create_resized(fields, 0, sizeof(struct particle), &type);
    MPI_Type_free(&fields);
    MPI_Type_commit(&type);
    return type;
}

CASE(a_struct_leaves_its_other_fields_alone) {
    static struct particle out[5000], in[5000];
    MPI_Datatype type = particle_type();
    for (int i = 0; i < COUNT(out); i++) {
        out[i] = (struct particle){'a' + rank, {i, -i}, 1};
        in[i] = (struct particle){.unsent = 2};
    }
    MPI_Sendrecv(out, COUNT(out), type, next, 0, in, COUNT(in), type, previous, 0, WORLD, MPI_STATUS_IGNORE);
    for (int i = 0; i < COUNT(in); i++)
        CHECK(in[i].kind == 'a' + previous && in[i].place[0] == i && in[i].place[1] == -i && in[i].unsent == 2);
    MPI_Type_free(&type);
}

CASE(get_elements_counts_a_short_message) {
    static int out[60000], in[2 * 60000];
    MPI_Datatype triple;
    MPI_Type_vector(3, 1, 2, MPI_INT, &triple);
    MPI_Type_commit(&triple);
    static const int lengths[] = {0, 7, 9, 50000};
    for (int i = 0; i < COUNT(lengths); i++) {
        int len = lengths[i], elements;
        MPI_Status status;
        for (int j = 0; j < len; j++) out[j] = j + 1;
        MPI_Sendrecv(out, len, MPI_INT, next, 0, in, 20000, triple, previous, 0, WORLD, &status);
        MPI_Get_elements(&status, triple, &elements);
        CHECK(elements == len);
        CHECK(count_of(&status, triple) == (len % 3 ? MPI_UNDEFINED : len / 3));
        for (int j = 0; j < len; j++) CHECK(in[j / 3 * 5 + j % 3 * 2] == j + 1);
    }
    MPI_Type_free(&triple);
}

static volatile sig_atomic_t is_signalled;
static void note_signal(int number) { is_signalled = number; }

// A burst's later sends wait to share a frame. Rank 0 completes only the last, and then makes no call
// until rank 1, on its host, has them all.
CASE(a_completed_send_of_a_burst_arrives_with_no_further_call) {
    enum { MESSAGES = 60 };
    MPI_Request requests[MESSAGES];
    MPI_Status statuses[MESSAGES];
    int words[MESSAGES], pid = getpid();
    for (int i = 0; i < MESSAGES; i++) words[i] = rank == 0 ? i : -1;
    if (rank == 0) {
        signal(SIGUSR2, note_signal);
        MPI_Ssend(&pid, 1, MPI_INT, 1, 1, WORLD);
        for (int i = 0; i < MESSAGES; i++) MPI_Isend(&words[i], 1, MPI_INT, 1, 0, WORLD, &requests[i]);
        MPI_Wait(&requests[MESSAGES - 1], MPI_STATUS_IGNORE);
        while (!is_signalled) usleep(1000);
        MPI_Waitall(MESSAGES, requests, statuses);
    } else if (rank == 1) {
        for (int i = 0; i < MESSAGES; i++) MPI_Irecv(&words[i], 1, MPI_INT, MPI_ANY_SOURCE, 0, WORLD, &requests[i]);
        MPI_Recv(&pid, 1, MPI_INT, 0, 1, WORLD, MPI_STATUS_IGNORE);
        MPI_Waitall(MESSAGES, requests, statuses);
        for (int i = 0; i < MESSAGES; i++) CHECK(words[i] == i && statuses[i].MPI_SOURCE == 0 && requests[i] == MPI_REQUEST_NULL);
        kill(pid, SIGUSR2);
    }
}

// Waiting in order must not hide a later request's error behind one that is pending.
CASE(pml_reports_an_error_behind_a_pending_request) {
    int words[3], class;
    MPI_Comm comm;
    MPI_Request requests[3];
    MPI_Status statuses[3];
    MPI_Comm_dup(WORLD, &comm);
    MPI_Comm_set_errhandler(comm, MPI_ERRORS_RETURN);
    for (int i = 0; i < 3; i++) MPI_Irecv(&words[i], 1, MPI_INT, previous, i, comm, &requests[i]);
    MPI_Send(sizes, 1, MPI_INT, next, 0, comm), MPI_Send(sizes, 2, MPI_INT, next, 2, comm);
    CHECK(MPI_Waitall(3, requests, statuses) != MPI_SUCCESS);
    MPI_Error_class(statuses[2].MPI_ERROR, &class);
    CHECK(statuses[0].MPI_ERROR == MPI_SUCCESS && statuses[1].MPI_ERROR == MPI_ERR_PENDING && class == MPI_ERR_TRUNCATE);
    MPI_Cancel(&requests[1]);
    MPI_Wait(&requests[1], MPI_STATUS_IGNORE);
    MPI_Comm_free(&comm);
}

CASE(a_long_message_is_a_truncation_error) {
    MPI_Comm comm;
    MPI_Comm_dup(WORLD, &comm);
    MPI_Comm_set_errhandler(comm, MPI_ERRORS_RETURN);
    for (int i = 1; i < COUNT(sizes); i++) {
        int len = sizes[i], class;
        char *out = pattern(rank, len), *in = calloc(len, 1);
        MPI_Request send;
        MPI_Isend(out, len, MPI_BYTE, next, 0, comm, &send);
        MPI_Error_class(MPI_Recv(in, len / 2, MPI_BYTE, previous, 0, comm, MPI_STATUS_IGNORE), &class);
        CHECK(class == MPI_ERR_TRUNCATE);
        for (int j = len / 2; j < len; j++) CHECK(in[j] == 0);
        CHECK(MPI_Wait(&send, MPI_STATUS_IGNORE) == MPI_SUCCESS);
        free(out), free(in);
    }
    MPI_Comm_free(&comm);
}

CASE(a_cancelled_receive_takes_no_message) {
    int lost = -1, got, cancelled;
    MPI_Request receive;
    MPI_Status status;
    MPI_Irecv(&lost, 1, MPI_INT, MPI_ANY_SOURCE, 0, WORLD, &receive);
    MPI_Cancel(&receive);
    MPI_Wait(&receive, &status);
    MPI_Test_cancelled(&status, &cancelled);
    MPI_Barrier(WORLD);
    MPI_Sendrecv(&rank, 1, MPI_INT, next, 0, &got, 1, MPI_INT, MPI_ANY_SOURCE, 0, WORLD, &status);
    CHECK(cancelled && lost == -1 && got == previous && status.MPI_SOURCE == previous);
}

CASE(matched_probes_take_each_message_from_any_source_once) {
    enum { EACH = COUNT(sizes), TOTAL = (RANKS - 1) * EACH };
    if (rank != 0) {
        MPI_Request sends[EACH];
        char *out = pattern(rank, LARGE);
        for (int i = 0; i < EACH; i++) MPI_Isend(out, sizes[i], MPI_BYTE, 0, i, WORLD, &sends[i]);
        for (int i = 0; i < EACH; i++) MPI_Wait(&sends[i], MPI_STATUS_IGNORE);
        free(out);
        return;
    }
    MPI_Message messages[TOTAL];
    MPI_Status probed[TOTAL], status;
    int seen[RANKS] = {0}, found;
    for (int i = 0; i < TOTAL; i++) {
        found = i % 2;
        if (found) MPI_Mprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &messages[i], &probed[i]);
        while (!found) MPI_Improbe(MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &found, &messages[i], &probed[i]);
        CHECK(probed[i].MPI_TAG == seen[probed[i].MPI_SOURCE]++);
    }
    MPI_Iprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &found, &status);
    CHECK(!found);
    for (int i = TOTAL - 1; i >= 0; i--) {
        int len = count_of(&probed[i], MPI_BYTE);
        char *in = pattern(-1, len);
        MPI_Mrecv(in, len, MPI_BYTE, &messages[i], &status);
        CHECK(len == sizes[probed[i].MPI_TAG] && status.MPI_SOURCE == probed[i].MPI_SOURCE);
        CHECK(has_pattern(in, status.MPI_SOURCE, len));
        free(in);
    }
}

struct worker {
    pthread_t thread;
    int tag;
    MPI_Comm own;
};

static void *exchange_and_reduce(void *argument) {
    const struct worker *worker = argument;
    int tag = worker->tag, sum;
    for (int round = 0; round < 2 * COUNT(sizes); round++) {
        int len = sizes[(round + tag) % COUNT(sizes)], mine = rank + tag * round;
        char *out = pattern(rank + tag + round, len), *in = pattern(-1, len);
        MPI_Sendrecv(out, len, MPI_BYTE, next, tag, in, len, MPI_BYTE, MPI_ANY_SOURCE, tag, WORLD, MPI_STATUS_IGNORE);
        CHECK(has_pattern(in, previous + tag + round, len));
        MPI_Allreduce(&mine, &sum, 1, MPI_INT, MPI_SUM, worker->own);
        CHECK(sum == 6 + RANKS * tag * round);
        free(out), free(in);
    }
    return NULL;
}

CASE(threads_send_receive_and_reduce_at_once) {
    struct worker workers[4];
    for (int i = 0; i < COUNT(workers); i++) workers[i].tag = i, MPI_Comm_dup(WORLD, &workers[i].own);
    for (int i = 0; i < COUNT(workers); i++)
        CHECK(pthread_create(&workers[i].thread, NULL, exchange_and_reduce, &workers[i]) == 0);
    for (int i = 0; i < COUNT(workers); i++) pthread_join(workers[i].thread, NULL);
    for (int i = 0; i < COUNT(workers); i++) MPI_Comm_free(&workers[i].own);
}

// Another thread's poll may end each request, while this one frees it, cancels it or waits for it.
static void *free_and_cancel(void *argument) {
    static const int sent = 7;
    int tag = ((const struct worker *)argument)->tag, got, cancelled;
    for (int round = 0; round < 200; round++) {
        MPI_Request send, receive;
        MPI_Status status;
        got = 0;
        MPI_Issend(&sent, 1, MPI_INT, next, tag, WORLD, &send);
        MPI_Irecv(&got, 1, MPI_INT, previous, tag, WORLD, &receive);
        MPI_Request_free(&send);
        MPI_Cancel(&receive);
        MPI_Wait(&receive, &status);
        MPI_Test_cancelled(&status, &cancelled);
        CHECK(got == (cancelled ? 0 : sent));
        if (cancelled) MPI_Recv(&got, 1, MPI_INT, previous, tag, WORLD, MPI_STATUS_IGNORE);
        CHECK(got == sent);
    }
    return NULL;
}

CASE(threads_free_and_cancel_requests_at_once) {
    struct worker workers[4];
    for (int i = 0; i < COUNT(workers); i++) {
        workers[i].tag = i;
        CHECK(pthread_create(&workers[i].thread, NULL, free_and_cancel, &workers[i]) == 0);
    }
    for (int i = 0; i < COUNT(workers); i++) pthread_join(workers[i].thread, NULL);
}

// A receiver that answered each message would send as many frames as it got. ci/mpi counts them.
CASE(a_stream_of_sends_is_not_acknowledged_one_by_one) {
    enum { MESSAGES = 4000, WINDOW = 50 };
    static char bytes[WINDOW][3000];
    MPI_Request requests[WINDOW];
    if (rank > 1) return;
    for (int sent = 0; sent < MESSAGES; sent += WINDOW) {
        // Small ones are injected, and longer ones ask for a completion.
        int len = sent < MESSAGES / 2 ? 8 : sizeof *bytes;
        for (int i = 0; i < WINDOW; i++) {
            bytes[i][len - 1] = rank == 0 ? (char)(sent + i) : 0;
            if (rank == 0) MPI_Isend(bytes[i], len, MPI_BYTE, 1, 0, WORLD, &requests[i]);
            else MPI_Irecv(bytes[i], len, MPI_BYTE, 0, 0, WORLD, &requests[i]);
        }
        for (int i = 0; i < WINDOW; i++) {
            MPI_Wait(&requests[i], MPI_STATUS_IGNORE);
            CHECK(bytes[i][len - 1] == (char)(sent + i));
        }
    }
}
