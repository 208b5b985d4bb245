/* What benches/devices/footprint.rs measures, for libfabric: fabric_footprint CONNECTIONS
 *
 * It makes one connection between two endpoints, so the second process needs an endpoint for each.
 */
#include "fabric.h"

static char bytes[BURST_SIZE];

static void burst(struct port *port, fi_addr_t peer, int sends) {
    for (int message = 0; message < BURST; message++) {
        if (sends) post_send(port, peer, bytes, sizeof bytes);
        else post_receive(port, bytes, sizeof bytes);
    }
    finish(port);
}

/* Progress is manual, and the other side may need some until it has finished too. */
static void meet(struct port *port, int channel) {
    tell(channel, "", 1);
    while (recv(channel, &(char){0}, 1, MSG_DONTWAIT) < 0) progress(port);
}

int main(int argc, char **argv) {
    int channel, connections = argc == 2 ? atoi(argv[1]) : 0;
    require(connections > 1, "usage: fabric_footprint CONNECTIONS, from 2 up");
    int is_hub = split(&channel) == 0;
    char name[NAME_SIZE];
    struct port port;
    open_domain();
    if (is_hub) port = open_port(channel);
    else hear(channel, name, sizeof name);
    long base = 0;

    for (int made = 0; made < connections; made++) {
        if (is_hub) hear(channel, name, sizeof name);
        else port = open_port(channel);
        fi_addr_t peer = add_peer(&port, name);
        burst(&port, peer, !is_hub);
        burst(&port, peer, is_hub);
        meet(&port, channel);
        if (made == 0) base = pinned_kib();
    }
    if (!is_hub) pause();
    for (long end = nanoseconds() + 2000000000L; nanoseconds() < end; usleep(10000)) progress(&port);
    report_footprint(base, connections);
    return 0;
}
