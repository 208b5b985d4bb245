/* How long a cache line takes from one CPU to another, in nanoseconds: line CPU CPU
 *
 * A virtual machine's CPUs move between threads of one core and distant cores, and every time on
 * shared memory follows. scripts/bench tells those states apart by this figure.
 */
#define _GNU_SOURCE
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

enum { BATCHES = 21, TRIPS = 200 };

static _Alignas(128) atomic_int ball;

static void pin(const char *cpu) {
    cpu_set_t set;
    CPU_ZERO(&set);
    CPU_SET(atoi(cpu), &set);
    if (sched_setaffinity(0, sizeof set, &set)) perror("line"), exit(1);
}

static void *answer(void *cpu) {
    pin(cpu);
    for (int next = 1; next < 2 * BATCHES * TRIPS; next += 2) {
        while (ball != next) continue;
        atomic_store_explicit(&ball, next + 1, memory_order_release);
    }
    return NULL;
}

static int ascending(const void *left, const void *right) { return *(const int *)left - *(const int *)right; }

int main(int argc, char **argv) {
    int times[BATCHES], next = 0;
    pthread_t other;
    if (argc != 3 || pthread_create(&other, NULL, answer, argv[2])) return fputs("usage: line CPU CPU\n", stderr), 2;
    pin(argv[1]);
    for (int batch = 0; batch < BATCHES; batch++) {
        struct timespec start, end;
        clock_gettime(CLOCK_MONOTONIC, &start);
        for (int trip = 0; trip < TRIPS; trip++, next += 2) {
            atomic_store_explicit(&ball, next + 1, memory_order_release);
            while (ball != next + 2) continue;
        }
        clock_gettime(CLOCK_MONOTONIC, &end);
        times[batch] = (int)(((end.tv_sec - start.tv_sec) * 1000000000 + end.tv_nsec - start.tv_nsec) / (2 * TRIPS));
    }
    qsort(times, BATCHES, sizeof *times, ascending);
    printf("%d\n", times[BATCHES / 2]);
}
