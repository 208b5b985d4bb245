/* What the rivals' programs share: failing, the clock, a second process, and pinned memory. */
#define _GNU_SOURCE
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

/* The burst of benches/devices/footprint.rs. */
enum { BURST = 64, BURST_SIZE = 4096 };

static inline void require(int holds, const char *otherwise) {
    if (holds) return;
    fprintf(stderr, "%s\n", otherwise);
    exit(1);
}

static inline long nanoseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000000L + now.tv_nsec;
}

/* Forks a child that dies with its parent. Returns 0 in the parent and 1 in the child, and a socket
 * that keeps the bounds of messages. */
static inline int split(int *channel) {
    int ends[2];
    require(!socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends), "cannot make a socket pair");
    pid_t child = fork();
    require(child >= 0, "cannot fork");
    int rank = child == 0;
    if (rank) prctl(PR_SET_PDEATHSIG, SIGKILL);
    close(ends[!rank]);
    *channel = ends[rank];
    return rank;
}

static inline void tell(int channel, const void *bytes, size_t len) {
    require(write(channel, bytes, len) == (ssize_t)len, "the other process has gone");
}

static inline void hear(int channel, void *bytes, size_t room) {
    require(read(channel, bytes, room) > 0, "the other process has gone");
}

/* As benches/devices/footprint.rs counts it: pinned pages, and the queues that a software device maps in. */
static inline long pinned_kib(void) {
    char line[512];
    long kib = -1;
    unsigned long start, end;
    FILE *status = fopen("/proc/self/status", "r"), *maps = fopen("/proc/self/maps", "r");
    require(status && maps, "cannot read /proc/self");
    while (fgets(line, sizeof line, status)) sscanf(line, "VmPin: %ld", &kib);
    require(kib >= 0, "the kernel does not report VmPin");
    while (fgets(line, sizeof line, maps)) {
        if (strstr(line, "/uverbs") && sscanf(line, "%lx-%lx", &start, &end) == 2) kib += (end - start) >> 10;
    }
    fclose(status);
    fclose(maps);
    return kib;
}

/* The base is taken after the first connection, which makes a rival pin the pools that all share. */
static inline void report_footprint(long base, int connections) {
    printf("{\"connections\": %d, \"base_kib\": %ld, \"each_kib\": %.1f}\n", connections, base,
           (double)(pinned_kib() - base) / (connections - 1));
}
