/* Latency, message rate and bandwidth between two MPI ranks, for scripts/bench.
 *
 *     pair TEST...
 *
 *     lat:SIZE:COUNT                 a ping-pong
 *     sum:SIZE:COUNT                 MPI_Allreduce of doubles
 *     bw:SIZE:MILLISECONDS:WINDOW    a stream
 *     ssend:THREADS:MILLISECONDS     a ping-pong of MPI_Ssend in each thread. If it comes first, the
 *                                    job has MPI_THREAD_MULTIPLE
 *
 * Rank 0 prints one line of JSON for each test, with the field names of `verbline --json`.
 * A tenth as much runs first, untimed. MPI's default handler ends the job on any error.
 */
#define _POSIX_C_SOURCE 200809L
#include <mpi.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "finish.h"

enum { PAYLOAD, RECEIPT, PAGE = 4096 };

static int rank;

static _Noreturn void fail(const char *cause, const char *test) {
    fprintf(stderr, "pair: %s: %s\n", test, cause);
    MPI_Abort(MPI_COMM_WORLD, 1);
    exit(1);
}

/* The tool's clock. MPI_Wtime's cost and resolution differ from one MPI to the next. */
static long nanoseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000000L + now.tv_nsec;
}

/* Touches every page, so that no page fault is timed. */
static void *allocate(size_t size, int filler) {
    void *memory;
    if (posix_memalign(&memory, PAGE, size)) fail("use a smaller size or count", "out of memory");
    return memset(memory, filler, size);
}

static int ascending(const void *left, const void *right) {
    long a = *(const long *)left, b = *(const long *)right;
    return (a > b) - (a < b);
}

/* Each round trip runs from one send to the next, as the tool and both perftests time it. */
static void latency(const char *out, char *in, int size, int count) {
    long *times = allocate(count * sizeof *times, 1), last = nanoseconds(), total = 0;
    for (int trip = -count / 10; trip < count; trip++) {
        if (rank == 1) {
            MPI_Recv(in, size, MPI_BYTE, 0, PAYLOAD, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
            MPI_Send(out, size, MPI_BYTE, 0, PAYLOAD, MPI_COMM_WORLD);
            continue;
        }
        MPI_Send(out, size, MPI_BYTE, 1, PAYLOAD, MPI_COMM_WORLD);
        MPI_Recv(in, size, MPI_BYTE, 1, PAYLOAD, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        long now = nanoseconds();
        if (trip >= 0) total += times[trip] = now - last;
        last = now;
    }
    if (rank == 0) {
        qsort(times, count, sizeof *times, ascending);
        printf("{\"size\": %d, \"latency_us\": {\"median\": %.4f, \"mean\": %.4f}}\n", size,
               times[count / 2] / 2e3, total / 2e3 / count);
    }
    free(times);
}

/* Moves windows of messages for this long, or one at least, and returns how many messages.
 *
 * The receiver confirms each window and says when time is up, so the sender's clock stops only when
 * every message has arrived. As in the OSU benchmarks and ucx_perftest, all receives share one buffer. */
static long windows(const char *out, char *in, int size, long span, int window) {
    MPI_Request *requests = allocate(window * sizeof *requests, 0);
    MPI_Status *no_statuses = MPI_STATUSES_IGNORE;
    long end = nanoseconds() + span, messages = 0;
    for (char over = 0; !over; messages += window) {
        for (int slot = 0; slot < window; slot++) {
            if (rank == 0) MPI_Isend(out, size, MPI_BYTE, 1, PAYLOAD, MPI_COMM_WORLD, &requests[slot]);
            else MPI_Irecv(in, size, MPI_BYTE, 0, PAYLOAD, MPI_COMM_WORLD, &requests[slot]);
        }
        MPI_Waitall(window, requests, no_statuses);
        if (rank == 0) {
            MPI_Recv(&over, 1, MPI_BYTE, 1, RECEIPT, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        } else {
            over = nanoseconds() >= end;
            MPI_Send(&over, 1, MPI_BYTE, 0, RECEIPT, MPI_COMM_WORLD);
        }
    }
    free(requests);
    return messages;
}

static void stream(const char *out, char *in, int size, int milliseconds, int window) {
    windows(out, in, size, milliseconds * 100000L, window);
    long start = nanoseconds(), messages = windows(out, in, size, milliseconds * 1000000L, window);
    double rate = 1e9 * messages / (nanoseconds() - start);
    if (rank == 0) {
        printf("{\"size\": %d, \"messages\": %ld, \"messages_per_s\": %.1f, \"mib_per_s\": %.6f}\n", size,
               messages, rate, rate * size / (1 << 20));
    }
}

static void sums(const char *test, int size, int count) {
    int words = size / sizeof(double);
    double *mine = allocate(size, 0), *sum = allocate(size, 0);
    long start = 0;
    for (int round = -count / 10; round < count; round++) {
        if (round == 0) start = nanoseconds();
        mine[0] = round + rank;
        MPI_Allreduce(mine, sum, words, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
        if (sum[0] != 2.0 * round + 1) fail("the sum is wrong", test);
    }
    if (rank == 0) printf("{\"size\": %d, \"mean\": %.4f}\n", size, (nanoseconds() - start) / 1e3 / count);
    free(mine);
    free(sum);
}

struct player {
    pthread_t thread;
    int tag;
    long end, messages;
};

static void *play(void *argument) {
    struct player *player = argument;
    for (long over = 0; !over; player->messages += 2) {
        if (rank == 0) over = nanoseconds() >= player->end;
        else MPI_Recv(&over, 1, MPI_LONG, 0, player->tag, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        MPI_Ssend(&over, 1, MPI_LONG, 1 - rank, player->tag, MPI_COMM_WORLD);
        if (rank == 0) MPI_Recv(&over, 1, MPI_LONG, 1, player->tag, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    }
    return NULL;
}

static void crowd(const char *test, int threads, int milliseconds) {
    struct player *players = allocate(threads * sizeof *players, 0);
    int level;
    MPI_Query_thread(&level);
    if (level != MPI_THREAD_MULTIPLE) fail("it must be the first test, under an MPI that has threads", test);
    MPI_Barrier(MPI_COMM_WORLD);
    long start = nanoseconds(), messages = 0;
    for (int i = 0; i < threads; i++) {
        players[i] = (struct player){.tag = i, .end = start + milliseconds * 1000000L};
        if (pthread_create(&players[i].thread, NULL, play, &players[i])) fail("use fewer threads", test);
    }
    for (int i = 0; i < threads; i++) pthread_join(players[i].thread, NULL), messages += players[i].messages;
    if (rank == 0) printf("{\"messages_per_s\": %.1f}\n", 1e9 * messages / (nanoseconds() - start));
    free(players);
}

static void run(const char *test) {
    char kind[6] = "";
    int size = 0, count = 0, window = 0, end = 0;
    int fields = sscanf(test, "%5[a-z]:%9d:%9d%n:%9d%n", kind, &size, &count, &end, &window, &end);
    int is_valid = !test[end] && size > 0 && count > 0, is_latency = !strcmp(kind, "lat");
    if (is_valid && fields == 3 && !strcmp(kind, "ssend")) return crowd(test, size, count);
    if (is_valid && fields == 3 && !strcmp(kind, "sum") && size % sizeof(double) == 0) return sums(test, size, count);
    if (!is_valid || (is_latency ? fields != 3 : strcmp(kind, "bw") || window < 1)) {
        fail("a test is lat:SIZE:COUNT, sum:SIZE:COUNT, bw:SIZE:MILLISECONDS:WINDOW or ssend:THREADS:MILLISECONDS, "
             "with numbers from 1 up", test);
    }
    char *out = allocate(size, 0x5a), *in = allocate(size, 1);
    MPI_Barrier(MPI_COMM_WORLD);
    if (is_latency) latency(out, in, size, count);
    else stream(out, in, size, count, window);
    if ((is_latency || rank == 1) && memcmp(in, out, size)) fail("the wrong bytes arrived", test);
    free(out);
    free(in);
}

int main(int argc, char **argv) {
    int ranks, level;
    MPI_Init_thread(&argc, &argv, argc > 1 && !strncmp(argv[1], "ssend", 5) ? MPI_THREAD_MULTIPLE : MPI_THREAD_SINGLE, &level);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    if (ranks != 2 || argc < 2) fail("mpiexec -n 2 pair TEST...", "usage");
    for (int test = 1; test < argc; test++) run(argv[test]);
    return finish();
}
