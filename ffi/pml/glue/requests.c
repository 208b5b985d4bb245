// Requests, from the pool to their completion.

#include <sched.h>

#include "glue.h"
#include "ompi/mca/pml/base/pml_base_bsend.h"

// What is kept of a burst's requests.
enum { MOST_SPARES = 4096 };

// What is unusual about a request. Threads change these atomically.
enum {
    // It has `packing` or `buffered`.
    HOLDS_MEMORY = 1,
    // It was freed before its end.
    ABANDONED = 2,
    // Its end is being reported, perhaps to a callback.
    ENDING = 4,
    CALLING_BACK = 8,
    // A receive whose source has closed in good order. Only cancelling ends it, as on other PMLs.
    STRANDED = 16,
    CANCELLING = 32,
};

struct request {
    ompi_request_t super;
    unsigned flags;
    // Whether it is a receive that the program can cancel.
    bool is_cancellable;
    int rank;
    struct request *next_spare;
    struct packing *packing;
    // The copy of a buffered send.
    void *buffered;
};

struct persistent {
    struct request request;
    struct call call;
};

static struct request *spares;
static size_t spare_count;
static opal_mutex_t spares_lock = OPAL_MUTEX_STATIC_INIT;

static int free_request(ompi_request_t **);
static int cancel_request(ompi_request_t *, int);

COLD struct request *make_request(size_t size) {
    struct request *request = calloc(1, size);
    if (!request) return NULL;
    OBJ_CONSTRUCT(&request->super, ompi_request_t);
    request->super.req_type = OMPI_REQUEST_PML;
    request->super.req_free = free_request;
    request->super.req_cancel = cancel_request;
    return request;
}

// For a caller who is alone, or holds the lock. There must be a spare.
HOT struct request *pop_spare(void) {
    struct request *request = spares;
    spares = request->next_spare;
    spare_count--;
    return request;
}

static struct request *take_request(void) {
    OPAL_THREAD_LOCK(&spares_lock);
    struct request *request = spares ? pop_spare() : NULL;
    OPAL_THREAD_UNLOCK(&spares_lock);
    return request ? request : make_request(sizeof *request);
}

// For a caller who is alone.
HOT int32_t *references_to(ompi_communicator_t *comm) { return (int32_t *)&((opal_object_t *)comm)->obj_reference_count; }

// It keeps the communicator, so that no other gets the same id meanwhile.
HOT void tie(struct request *request, ompi_communicator_t *comm, int rank, bool is_cancellable) {
    if (!opal_using_threads()) ++*references_to(comm);
    else OBJ_RETAIN(comm);
    request->super.req_mpi_object.comm = comm;
    request->rank = rank;
    request->is_cancellable = is_cancellable;
}

HOT void activate(struct request *request) {
    request->super.req_complete = REQUEST_PENDING;
    request->super.req_state = OMPI_REQUEST_ACTIVE;
    request->super.req_status.MPI_ERROR = MPI_SUCCESS;
    request->flags = 0;
}

HOT void push_spare(struct request *request) {
    request->next_spare = spares;
    spares = request;
    spare_count++;
}

APART void recycle(struct request *request) {
    ompi_communicator_t *comm = request->super.req_mpi_object.comm;
    OMPI_REQUEST_FINI(&request->super);
    request->super.req_complete_cb = NULL;
    bool is_kept = false;
    if (request->super.req_persistent) {
        OMPI_DATATYPE_RELEASE(((struct persistent *)request)->call.type);
    } else {
        OPAL_THREAD_LOCK(&spares_lock);
        if ((is_kept = spare_count < MOST_SPARES)) push_spare(request);
        OPAL_THREAD_UNLOCK(&spares_lock);
    }
    if (!is_kept) free(request);
    OBJ_RELEASE(comm);
}

static void free_spares(void) {
    while (spares) free(pop_spare());
}

static unsigned raise_flags(struct request *request, unsigned flags) {
    return __atomic_fetch_or(&request->flags, flags, __ATOMIC_ACQ_REL);
}

APART int free_any_request(struct request *request) {
    if (!REQUEST_COMPLETE(&request->super)) {
        unsigned flags = raise_flags(request, ABANDONED);
        if (!(flags & ENDING)) return OMPI_SUCCESS;
        // Unless this is its callback, another thread is about to finish with it.
        while (!(flags & CALLING_BACK) && !REQUEST_COMPLETE(&request->super)) sched_yield();
    }
    opal_atomic_rmb();
    recycle(request);
    return OMPI_SUCCESS;
}

// For a caller who is alone, and a request that is complete. Says whether that was all it took.
HOT bool try_to_spare(struct request *request) {
    int32_t *references = references_to(request->super.req_mpi_object.comm);
    if (OPAL_UNLIKELY(request->super.req_persistent || request->super.req_f_to_c_index != MPI_UNDEFINED || *references == 1
                      || spare_count == MOST_SPARES))
        return false;
    request->super.req_state = OMPI_REQUEST_INVALID;
    --*references;
    push_spare(request);
    return true;
}

static int free_request(ompi_request_t **handle) {
    struct request *request = (struct request *)*handle;
    *handle = MPI_REQUEST_NULL;
    bool is_plain = !opal_using_threads() && REQUEST_COMPLETE(&request->super) && !request->super.req_complete_cb;
    return is_plain && try_to_spare(request) ? OMPI_SUCCESS : free_any_request(request);
}

// Whether any request has ever ended with an error.
static bool has_failed;

// Nothing touches a request after ompi_request_complete, unless nobody else has it.
APART void end_any_request(struct request *request, const struct vl_outcome *outcome) {
    ompi_status_public_t *status = &request->super.req_status;
    enum vl_end end = outcome->end;
    if (end == VL_PEER_CLOSED && request->is_cancellable) {
        if (!(raise_flags(request, STRANDED) & (CANCELLING | ABANDONED))) return;
        end = VL_CANCELLED;
    }
    set_status(status, outcome->tag, outcome->len);
    if (end > VL_TRUNCATED) status->MPI_SOURCE = request->rank, status->MPI_TAG = MPI_ANY_TAG;
    status->_cancelled = end == VL_CANCELLED;
    status->MPI_ERROR = end == VL_TRUNCATED ? MPI_ERR_TRUNCATE : end == VL_CANCELLED ? MPI_SUCCESS : outcome->code;
    if (status->MPI_ERROR) has_failed = true;
    if (request->flags & HOLDS_MEMORY) {
        if (request->packing) end_packing(request->packing);
        if (request->buffered) mca_pml_base_bsend_request_free(request->buffered);
        request->packing = request->buffered = NULL;
    }
    unsigned flags = raise_flags(request, ENDING | (request->super.req_complete_cb ? CALLING_BACK : 0));
    bool is_lost = flags & ABANDONED && end > VL_CANCELLED && !request->is_cancellable;
    if (is_lost) fprintf(stderr, "%s\n", ompi_mpi_errnum_get_string(outcome->code));
    ompi_request_complete(&request->super, true);
    if (flags & ABANDONED) recycle(request);
}

// A send is never cancelled, which MPI allows.
static int cancel_request(ompi_request_t *handle, int flag) {
    struct request *request = (struct request *)handle;
    (void)flag;
    if (!request->is_cancellable || REQUEST_COMPLETE(handle)) return OMPI_SUCCESS;
    if ((raise_flags(request, CANCELLING) & (STRANDED | CANCELLING)) == STRANDED)
        end_any_request(request, &(struct vl_outcome){.end = VL_CANCELLED});
    else
        vl_cancel(request);
    return OMPI_SUCCESS;
}

// The short way, for a request that nobody has to be told of.
static bool end_plain_request(void *user, uint64_t tag, size_t len) {
    struct request *request = user;
    if (OPAL_UNLIKELY(opal_using_threads()
                      || (request->flags | (uintptr_t)request->super.req_complete_cb | (uintptr_t)request->super.req_complete)))
        return false;
    set_status(&request->super.req_status, tag, len);
    request->super.req_complete = REQUEST_COMPLETED;
    return true;
}

// A blocking call's request lies on its stack, and has only what completing it reads.
HOT void begin_blocking(struct request *request, int rank) {
    activate(request);
    request->super.req_complete_cb = NULL;
    request->is_cancellable = false;
    request->rank = rank;
}

static void hold_memory(struct request *request, struct packing *packing, void *buffered) {
    request->packing = packing;
    request->buffered = buffered;
    if (packing || buffered) request->flags |= HOLDS_MEMORY;
}

// Ends a request that has posted nothing.
static void end_at_once(struct request *request, int error) {
    end_any_request(request, &(struct vl_outcome){.end = error ? VL_FAILED : VL_SUCCEEDED, .code = error});
}

// Gives `call` a new request, unless `post` refuses it.
static int start_request(int (*post)(const struct call *, struct request *), const struct call *call, bool is_cancellable,
                         ompi_request_t **handle) {
    struct request *request = take_request();
    if (!request) return OMPI_ERR_OUT_OF_RESOURCE;
    tie(request, call->comm, call->rank, is_cancellable);
    activate(request);
    // Once it is posted, another thread may complete it.
    *handle = &request->super;
    int error = post(call, request);
    if (error) recycle(request), *handle = MPI_REQUEST_NULL;
    return error;
}

static int make_persistent(const struct call *call, bool receives, ompi_request_t **handle) {
    struct persistent *persistent = (struct persistent *)make_request(sizeof *persistent);
    if (!persistent) return OMPI_ERR_OUT_OF_RESOURCE;
    *handle = &persistent->request.super;
    OMPI_REQUEST_INIT(*handle, true);
    (*handle)->req_start = mca_pml.pml_start;
    tie(&persistent->request, call->comm, call->rank, receives);
    OMPI_DATATYPE_RETAIN(call->type);
    persistent->call = *call;
    return OMPI_SUCCESS;
}
