/* The pages of benches/devices/one_sided.rs, for UCX: ucx_pages put|get SIZE COUNT
 *
 * UCX allocates both sides' memory, and takes one call for each page.
 */
#include "ucx.h"

enum { PAGES = 1024 };

static ucp_context_h context;

static char *allocate(size_t len, ucp_mem_h *memory) {
    ucp_mem_map_params_t wanted = {.field_mask = UCP_MEM_MAP_PARAM_FIELD_LENGTH | UCP_MEM_MAP_PARAM_FIELD_FLAGS,
                                   .length = len,
                                   .flags = UCP_MEM_MAP_ALLOCATE};
    ucp_mem_attr_t found = {.field_mask = UCP_MEM_ATTR_FIELD_ADDRESS};
    CHECK(ucp_mem_map(context, &wanted, memory));
    CHECK(ucp_mem_query(*memory, &found));
    return memset(found.address, 1, len);
}

static int compare(const void *a, const void *b) {
    return (*(const long *)a > *(const long *)b) - (*(const long *)a < *(const long *)b);
}

int main(int argc, char **argv) {
    long size = argc == 4 ? atol(argv[2]) : 0, count = argc == 4 ? atol(argv[3]) : 0;
    require(size > 0 && count > 0, "usage: ucx_pages put|get SIZE COUNT");
    int channel, puts = !strcmp(argv[1], "put"), is_owner = split(&channel);
    ucp_mem_h memory;
    ucp_address_t *address;
    void *packed;
    size_t len;
    CHECK(ucp_init(&(ucp_params_t){.field_mask = UCP_PARAM_FIELD_FEATURES, .features = UCP_FEATURE_RMA}, NULL, &context));
    CHECK(ucp_worker_create(context, &(ucp_worker_params_t){0}, &worker));
    char *ours = allocate(PAGES * size, &memory), theirs[4096];
    if (is_owner) {
        CHECK(ucp_worker_get_address(worker, &address, &len));
        tell(channel, address, len);
        CHECK(ucp_rkey_pack(context, memory, &packed, &len));
        tell(channel, packed, len);
        tell(channel, &ours, sizeof ours);
        for (;; usleep(1000)) ucp_worker_progress(worker);
    }
    ucp_ep_h peer;
    ucp_rkey_h key;
    uint64_t base;
    ucp_request_param_t plain = {0};
    hear(channel, theirs, sizeof theirs);
    ucp_ep_params_t to = {.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS, .address = (ucp_address_t *)theirs};
    CHECK(ucp_ep_create(worker, &to, &peer));
    hear(channel, theirs, sizeof theirs);
    CHECK(ucp_ep_rkey_unpack(peer, theirs, &key));
    hear(channel, &base, sizeof base);

    long spans[count];
    for (long turn = 0; turn < count; turn++) {
        long start = nanoseconds();
        for (long page = 0; page < PAGES; page++) {
            char *near = ours + page * 677 % PAGES * size;
            uint64_t far = base + page * 389 % PAGES * size;
            finish(puts ? ucp_put_nbx(peer, near, size, far, key, &plain) : ucp_get_nbx(peer, near, size, far, key, &plain));
        }
        finish(ucp_ep_flush_nbx(peer, &plain));
        spans[turn] = nanoseconds() - start;
    }
    qsort(spans, count, sizeof *spans, compare);
    printf("{\"mib_per_s\": %.1f}\n", 1e9 * PAGES * size / (1 << 20) / spans[count / 2]);
    return 0;
}
