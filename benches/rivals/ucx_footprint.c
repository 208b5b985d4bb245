/* What benches/devices/footprint.rs measures, for UCX: ucx_footprint CONNECTIONS
 *
 * Each UCX endpoint has a queue pair of its own, so one worker in the second process plays every peer.
 */
#include "ucx.h"

static char bytes[BURST_SIZE];

static void burst(ucp_ep_h peer, int sends) {
    ucp_request_param_t plain = {0};
    ucs_status_ptr_t requests[BURST];
    for (int message = 0; message < BURST; message++) {
        requests[message] = sends ? ucp_tag_send_nbx(peer, bytes, sizeof bytes, 0, &plain)
                                  : ucp_tag_recv_nbx(worker, bytes, sizeof bytes, 0, 0, &plain);
    }
    for (int message = 0; message < BURST; message++) finish(requests[message]);
}

int main(int argc, char **argv) {
    int channel, connections = argc == 2 ? atoi(argv[1]) : 0;
    require(connections > 1, "usage: ucx_footprint CONNECTIONS, from 2 up");
    int is_hub = split(&channel) == 0;
    ucp_context_h context;
    ucp_address_t *ours;
    size_t len;
    char theirs[4096];
    CHECK(ucp_init(&(ucp_params_t){.field_mask = UCP_PARAM_FIELD_FEATURES, .features = UCP_FEATURE_TAG}, NULL, &context));
    CHECK(ucp_worker_create(context, &(ucp_worker_params_t){0}, &worker));
    CHECK(ucp_worker_get_address(worker, &ours, &len));
    tell(channel, ours, len);
    hear(channel, theirs, sizeof theirs);
    long base = 0;

    for (int made = 0; made < connections; made++) {
        ucp_ep_params_t to = {.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS, .address = (ucp_address_t *)theirs};
        ucp_ep_h peer;
        CHECK(ucp_ep_create(worker, &to, &peer));
        burst(peer, !is_hub);
        burst(peer, is_hub);
        if (made == 0) base = pinned_kib();
    }
    for (long end = nanoseconds() + 2000000000L; !is_hub || nanoseconds() < end; usleep(1000)) ucp_worker_progress(worker);
    report_footprint(base, connections);
    return 0;
}
