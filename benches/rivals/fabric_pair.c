/* The tests of benches/mpi/pair.c, straight on libfabric. fi_pingpong has no streaming test.
 *
 *     fabric_pair CPU CPU TEST        TEST is lat:SIZE:COUNT or bw:SIZE:MILLISECONDS:WINDOW
 */
#include "fabric.h"

#include <sched.h>

static int rank, size;
static struct port port;
static fi_addr_t peer;
static char *out, *in;

static void *allocate(size_t len, int filler) {
    void *memory;
    require(!posix_memalign(&memory, 4096, len), "out of memory: use a smaller size or count");
    return memset(memory, filler, len);
}

static int ascending(const void *left, const void *right) {
    long a = *(const long *)left, b = *(const long *)right;
    return (a > b) - (a < b);
}

static void latency(int count) {
    long *times = allocate(count * sizeof *times, 1), last = nanoseconds();
    for (int trip = -count / 10; trip < count; trip++) {
        if (rank == 0) post_send(&port, peer, out, size);
        post_receive(&port, in, size);
        finish(&port);
        if (rank == 1) {
            post_send(&port, peer, out, size);
            continue;
        }
        long now = nanoseconds();
        if (trip >= 0) times[trip] = now - last;
        last = now;
    }
    finish(&port);
    qsort(times, count, sizeof *times, ascending);
    if (rank == 0) printf("{\"size\": %d, \"latency_us\": {\"median\": %.4f}}\n", size, times[count / 2] / 2e3);
}

static long windows(long span, int window) {
    long end = nanoseconds() + span, messages = 0;
    for (char over = 0; !over; messages += window) {
        for (int slot = 0; slot < window; slot++) {
            if (rank == 0) post_send(&port, peer, out, size);
            else post_receive(&port, in, size);
        }
        if (rank == 0) post_receive(&port, &over, 1);
        finish(&port);
        if (rank == 1) {
            over = nanoseconds() >= end;
            post_send(&port, peer, &over, 1);
            finish(&port);
        }
    }
    return messages;
}

static void stream(int milliseconds, int window) {
    windows(milliseconds * 100000L, window);
    long start = nanoseconds(), messages = windows(milliseconds * 1000000L, window);
    double rate = 1e9 * messages / (nanoseconds() - start);
    if (rank == 0) {
        printf("{\"size\": %d, \"messages_per_s\": %.1f, \"mib_per_s\": %.3f}\n", size, rate, rate * size / (1 << 20));
    }
}

int main(int argc, char **argv) {
    const char *usage = "usage: fabric_pair CPU CPU lat:SIZE:COUNT|bw:SIZE:MILLISECONDS:WINDOW";
    int channel, count = 0, window = 1;
    require(argc == 4, usage);
    int is_latency = sscanf(argv[3], "lat:%9d:%9d", &size, &count) == 2;
    if (!is_latency) sscanf(argv[3], "bw:%9d:%9d:%9d", &size, &count, &window);
    require(size > 0 && count > 0 && window > 0, usage);

    rank = split(&channel);
    cpu_set_t cpus;
    CPU_ZERO(&cpus);
    CPU_SET(atoi(argv[1 + rank]), &cpus);
    require(!sched_setaffinity(0, sizeof cpus, &cpus), "this process may not use that CPU");
    char name[NAME_SIZE];
    open_domain();
    port = open_port(channel);
    hear(channel, name, sizeof name);
    peer = add_peer(&port, name);

    out = allocate(size, 0x5a), in = allocate(size, 1);
    if (is_latency) latency(count);
    else stream(count, window);
    require((!is_latency && rank == 0) || !memcmp(in, out, size), "the wrong bytes arrived");
    tell(channel, "", 1);
    hear(channel, name, 1);
    /* This removes the provider's file in /dev/shm. */
    CHECK(fi_close(&port.ep->fid));
    if (rank == 0) wait(NULL);
    return 0;
}
