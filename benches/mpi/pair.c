/* Latency, message rate and bandwidth between two MPI ranks, for scripts/bench.
 *
 *     pair TEST...        each TEST is lat:SIZE:COUNT or bw:SIZE:MILLISECONDS:WINDOW
 *
 * Rank 0 prints one line of JSON for each test, with the field names of `verbline --json`.
 * A tenth as much runs first, untimed. MPI's default handler ends the job on any error.
 */
#define _POSIX_C_SOURCE 200809L
#include <mpi.h>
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

static void run(const char *test) {
    int size = 0, count = 0, window = 1, end = 0;
    int is_latency = sscanf(test, "lat:%9d:%9d%n", &size, &count, &end) == 2;
    if (!is_latency) sscanf(test, "bw:%9d:%9d:%9d%n", &size, &count, &window, &end);
    if (test[end] || size < 1 || count < 1 || window < 1) {
        fail("a test is lat:SIZE:COUNT or bw:SIZE:MILLISECONDS:WINDOW, with numbers from 1 up", test);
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
    int ranks;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    if (ranks != 2 || argc < 2) fail("mpiexec -n 2 pair TEST...", "usage");
    for (int test = 1; test < argc; test++) run(argv[test]);
    return finish();
}
