/* The MPI calls whose instructions scripts/bench counts. Rank 0 runs under callgrind.
 *
 *     counted DIRECTORY [kernel]      DIRECTORY holds two FIFOs, named 0 and 1
 *
 * The ranks take turns through the FIFOs, so a message has arrived before the call that waits for it,
 * and no stack is charged for spinning. With `kernel` they also wait for SoftRoCE's workers. Rank 0
 * prints a line for each of callgrind's files: a name, and the number of messages.
 *
 * As in benches/instructions, the clock stands still and a thread that sleeps in ppoll stays there.
 * Verbline's service thread would otherwise do some of the work, uncounted. Link with -rdynamic.
 */
#define _GNU_SOURCE
#include <fcntl.h>
#include <mpi.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>
#include <valgrind/callgrind.h>

#include "finish.h"

/* No stack's sender needs the receiver's help to finish a window this small. */
enum { WINDOW = 16, WARM_UP = 16, ROUNDS = 64, TAG = 7 };
enum side { NEITHER, SENDER, RECEIVER };

static int rank, ours, theirs, load = -1;
static atomic_long stopped_at;
static pthread_mutex_t gate = PTHREAD_MUTEX_INITIALIZER;

int clock_gettime(clockid_t clock, struct timespec *into) {
    long second = stopped_at;
    if (!second) return syscall(SYS_clock_gettime, clock, into);
    *into = (struct timespec){second, 999999999};
    return 0;
}

int ppoll(struct pollfd *fds, nfds_t count, const struct timespec *timeout, const sigset_t *signals) {
    struct timespec left = timeout ? *timeout : (struct timespec){0};
    int ready = syscall(SYS_ppoll, fds, count, timeout ? &left : NULL, signals, _NSIG / 8);
    if (gettid() != getpid()) {
        pthread_mutex_lock(&gate);
        pthread_mutex_unlock(&gate);
    }
    return ready;
}

static void require(int holds, const char *otherwise) {
    if (holds) return;
    fprintf(stderr, "counted: %s\n", otherwise);
    _exit(1);
}

/* SoftRoCE has finished when this is the only task that can run. */
static void settle(void) {
    for (char text[64] = ""; load >= 0 && !strstr(text, " 1/");) {
        usleep(100);
        require(pread(load, text, sizeof text - 1, 0) > 0, "cannot read /proc/loadavg");
    }
}

static void give_turn(void) { require(write(theirs, "", 1) == 1, "cannot write to a FIFO"); }

static void take_turn(void) {
    require(read(ours, &(char){0}, 1) == 1, "cannot read from a FIFO");
    settle();
}

#define COUNTED(side, calls) \
    do { \
        if (counting == (side)) { CALLGRIND_TOGGLE_COLLECT; } \
        calls; \
        if (counting == (side)) { CALLGRIND_TOGGLE_COLLECT; } \
    } while (0)

/* One message by blocking calls, or a window of them by the others. The sender has the turn. */
static void transfer(int from, int count, enum side counting) {
    static long stamp;
    long words[WINDOW];
    MPI_Request requests[WINDOW];
    MPI_Status *no_statuses = MPI_STATUSES_IGNORE;
    int other = 1 - rank;
    stamp++;
    for (int slot = 0; slot < count; slot++) words[slot] = rank == from ? stamp : 0;
    if (rank == from) {
        take_turn();
        if (count == 1) {
            COUNTED(SENDER, MPI_Send(words, 8, MPI_BYTE, other, TAG, MPI_COMM_WORLD));
        } else {
            COUNTED(SENDER, for (int slot = 0; slot < count; slot++)
                    MPI_Isend(&words[slot], 8, MPI_BYTE, other, TAG, MPI_COMM_WORLD, &requests[slot]));
            settle();
            COUNTED(SENDER, MPI_Waitall(count, requests, no_statuses));
        }
        give_turn();
        return;
    }
    if (count > 1) {
        COUNTED(RECEIVER, for (int slot = 0; slot < count; slot++)
                MPI_Irecv(&words[slot], 8, MPI_BYTE, other, TAG, MPI_COMM_WORLD, &requests[slot]));
    }
    give_turn();
    take_turn();
    if (count == 1) COUNTED(RECEIVER, MPI_Recv(words, 8, MPI_BYTE, other, TAG, MPI_COMM_WORLD, MPI_STATUS_IGNORE));
    else COUNTED(RECEIVER, MPI_Waitall(count, requests, no_statuses));
    for (int slot = 0; slot < count; slot++) require(words[slot] == stamp, "the wrong bytes arrived");
}

/* As in pair.c, one message answers each message or window. */
static void row(const char *name, int count, enum side side) {
    int first = side == SENDER ? 0 : 1;
    for (int round = -WARM_UP; round < ROUNDS; round++) {
        transfer(first, count, round >= 0 && rank == 0 ? side : NEITHER);
        transfer(1 - first, 1, NEITHER);
    }
    if (rank != 0) return;
    CALLGRIND_DUMP_STATS;
    printf("%s\t%d\n", name, count * ROUNDS);
}

/* Ordinary traffic both ways, which connects the ranks. The receiver lags, so that flow control
 * opens its window. */
static void warm_up(void) {
    for (int turn = 0; turn < 2; turn++) {
        for (long message = 0, word = 0; message < 512; message++) {
            if (rank != turn && message % 64 == 0) usleep(20000);
            if (rank == turn) MPI_Send(&word, 8, MPI_BYTE, 1 - rank, TAG, MPI_COMM_WORLD);
            else MPI_Recv(&word, 8, MPI_BYTE, 1 - rank, TAG, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        }
    }
}

int main(int argc, char **argv) {
    require(argc >= 2, "usage: mpiexec -n 2 counted DIRECTORY [kernel]");
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    int directory = open(argv[1], O_DIRECTORY);
    ours = openat(directory, rank ? "1" : "0", O_RDWR), theirs = openat(directory, rank ? "0" : "1", O_RDWR);
    require(ours >= 0 && theirs >= 0, "the directory lacks the FIFOs 0 and 1");
    if (argc > 2) load = open("/proc/loadavg", O_RDONLY);
    warm_up();

    pthread_mutex_lock(&gate);
    usleep(300000);
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    stopped_at = now.tv_sec;
    warm_up();
    CALLGRIND_START_INSTRUMENTATION;
    row("alone send", 1, SENDER);
    row("alone receive", 1, RECEIVER);
    row("stream send", WINDOW, SENDER);
    row("stream receive", WINDOW, RECEIVER);
    CALLGRIND_STOP_INSTRUMENTATION;
    /* The last sender must not start to spin while the receiver waits for a quiet machine. */
    give_turn();
    require(read(ours, &(char){0}, 1) == 1, "cannot read from a FIFO");
    stopped_at = 0;
    pthread_mutex_unlock(&gate);
    return finish();
}
