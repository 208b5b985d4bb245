// Polling and waiting. MPI_Wait and MPI_Waitall come here first: Open MPI's own take longer over each
// request than its message does. Whatever is unusual goes on to those.

#include <sched.h>

#include "glue.h"

enum {
    // One poll in this many of a wait is Open MPI's, which also drives its other components.
    OWN_POLLS = 32,
    // Empty polls in a row that a local answer takes. Only a longer wait thinks of yielding.
    QUICK_POLLS = 16,
    // Turns that a thread takes in a wait before it leaves the polling to one thread, and sleeps.
    WAKEFUL_TURNS = 2048,
    // From this many on, tiny sends to a local peer are quicker in a shared frame than one by one.
    LONG_BURST = 16,
};

// Threads that race on these counts only move a yield or a poll.
static unsigned empty_polls, own_polls;

// Stands for every send whose bytes were copied in its call. Some may wait to share a frame, so
// whoever is done with it sends those.
static ompi_request_t copied;

// The sends since the last poll or flush, and from which of them on frames are shared. After a long
// burst the next is expected to be long too.
static unsigned burst, shares_from = LONG_BURST;

HOT void end_burst(void) { shares_from = burst < LONG_BURST ? LONG_BURST : 0, burst = 0; }
HOT void flush_burst(void) {
    if (OPAL_UNLIKELY(burst)) end_burst(), vl_flush();
}

static int free_copied(ompi_request_t **handle) {
    *handle = MPI_REQUEST_NULL;
    flush_burst();
    return OMPI_SUCCESS;
}

APART void end_requests(const struct vl_outcome *outcomes, size_t count) {
    for (size_t i = 0; i < count; i++) end_any_request(outcomes[i].user, &outcomes[i]);
}

HOT int poll_once(void) {
    struct vl_outcome left[VL_BATCH];
    if (burst) end_burst();
    struct vl_polled polled = vl_poll(end_plain_request, left);
    if (OPAL_UNLIKELY(polled.left)) end_requests(left, polled.left);
    return (int)polled.ended;
}

static int progress(void) {
    int ended = poll_once();
    if (ended) empty_polls = 0;
    else if (OPAL_UNLIKELY(++empty_polls >= QUICK_POLLS)) vl_pace(empty_polls == QUICK_POLLS);
    return ended;
}

HOT void take_a_turn(void) {
    if (opal_progress_yield_when_idle || ++own_polls % OWN_POLLS == 0) opal_progress();
    else progress();
}

// Open MPI lets one thread poll and wakes the others, which then wait for a processor while it spins.
// Here they poll in turn and give way, since most waits are short.
APART void wait_among_threads(ompi_request_t *request) {
    static int wakeful;
    static bool is_polling;
    __atomic_add_fetch(&wakeful, 1, __ATOMIC_RELAXED);
    for (int turn = 0; turn < WAKEFUL_TURNS && !REQUEST_COMPLETE(request); turn++) {
        bool polls = !__atomic_exchange_n(&is_polling, true, __ATOMIC_RELAXED);
        if (polls) take_a_turn(), __atomic_store_n(&is_polling, false, __ATOMIC_RELAXED);
        if (!REQUEST_COMPLETE(request) && __atomic_load_n(&wakeful, __ATOMIC_RELAXED) > 1) sched_yield();
    }
    __atomic_sub_fetch(&wakeful, 1, __ATOMIC_RELAXED);
    ompi_request_wait_completion(request);
    opal_atomic_rmb();
}

APART void wait_for(ompi_request_t *request) {
    if (opal_using_threads()) return wait_among_threads(request);
    while (!REQUEST_COMPLETE(request)) take_a_turn();
}

// All but the error, which only calls on several requests set.
HOT void copy_status(ompi_status_public_t *into, const ompi_status_public_t *from) {
    into->MPI_SOURCE = from->MPI_SOURCE, into->MPI_TAG = from->MPI_TAG;
    into->_ucount = from->_ucount, into->_cancelled = from->_cancelled;
}

// Waits for a request that only this call has, and returns its error.
HOT int await(struct request *request, ompi_status_public_t *status) {
    if (!opal_using_threads()) poll_once();
    if (opal_using_threads() || !REQUEST_COMPLETE(&request->super)) wait_for(&request->super);
    if (status != MPI_STATUS_IGNORE) copy_status(status, &request->super.req_status);
    return request->super.req_status.MPI_ERROR;
}

static ompi_request_fns_t usual;

static int wait_one(ompi_request_t **handle, ompi_status_public_t *status) {
    if ((*handle)->req_free == free_request && !REQUEST_COMPLETE(*handle)) wait_for(*handle);
    return usual.req_wait(handle, status);
}

// Requests are waited for in order. After a failure the usual way takes over, since it reports one at once.
static int wait_all(size_t count, ompi_request_t **handles, ompi_status_public_t *statuses) {
    ompi_request_t **const end = handles + count, **at = handles;
    for (const bool is_alone = !opal_using_threads(); is_alone && at < end; at++) {
        ompi_request_t *request = *at;
        if (request == &copied) {
            flush_burst();
        } else {
            if (request->req_free != free_request) break;
            while (!REQUEST_COMPLETE(request) && !has_failed) take_a_turn();
            if (OPAL_UNLIKELY(has_failed || request->req_complete_cb) || !try_to_spare((struct request *)request)) break;
        }
        if (statuses != MPI_STATUSES_IGNORE) *statuses++ = request->req_status;
        *at = MPI_REQUEST_NULL;
    }
    return at == end ? OMPI_SUCCESS : usual.req_wait_all((size_t)(end - at), at, statuses);
}

static void take_over_waits(bool takes) {
    if (usual.req_wait) ompi_request_functions = usual;
    usual.req_wait = NULL;
    if (!takes) return;
    usual = ompi_request_functions;
    ompi_request_functions.req_wait = wait_one;
    ompi_request_functions.req_wait_all = wait_all;
    OBJ_CONSTRUCT(&copied, ompi_request_t);
    copied.req_type = OMPI_REQUEST_NULL;
    copied.req_state = OMPI_REQUEST_ACTIVE;
    copied.req_status = (ompi_status_public_t){.MPI_SOURCE = MPI_PROC_NULL, .MPI_TAG = MPI_ANY_TAG};
    copied.req_free = free_copied;
    copied.req_mpi_object.comm = MPI_COMM_WORLD;
}
