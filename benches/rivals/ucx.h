/* What the programs on UCX share: their worker, and waiting for it. */
#include "measure.h"

#include <ucp/api/ucp.h>

static ucp_worker_h worker;

#define CHECK(call) check(call, #call)

static void check(ucs_status_t status, const char *call) {
    if (status == UCS_OK) return;
    fprintf(stderr, "%s: %s\n", call, ucs_status_string(status));
    exit(1);
}

static void finish(ucs_status_ptr_t request) {
    if (!UCS_PTR_IS_PTR(request)) {
        CHECK(UCS_PTR_STATUS(request));
        return;
    }
    while (ucp_request_check_status(request) == UCS_INPROGRESS) ucp_worker_progress(worker);
    CHECK(ucp_request_check_status(request));
    ucp_request_free(request);
}
