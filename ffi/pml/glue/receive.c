// Receives and probes. A receive into one buffer, from a rank that is known, takes the short way.

#include "glue.h"
#include "ompi/message/message.h"

static int post_receive(const struct call *call, struct request *request) {
    struct layout layout;
    struct packing *packing = NULL;
    int error = find_route(call->comm, call->rank);
    if (error || (error = lay_out(call, false, &layout, &packing))) return error;
    hold_memory(request, packing, NULL);
    vl_recv_any(route_to(call->comm, call->rank), wanted(call->rank, call->tag), ignored(call->rank, call->tag),
                &layout.memory, request);
    forget_layout(&layout);
    return OMPI_SUCCESS;
}

#define RECEIVE_ARGUMENTS void *buffer, size_t count, ompi_datatype_t *type, int rank, int tag, ompi_communicator_t *comm
#define RECEIVE_CALL (&(struct call){buffer, count, type, rank, tag, comm, MCA_PML_BASE_SEND_STANDARD})

HOT int post_dense_receive(const struct vl_route *route, int rank, int tag, void *base, size_t len, struct request *request) {
    if (OPAL_LIKELY((rank | tag) >= 0)) return vl_recv(route, label(rank, tag), 0, base, len, request);
    return vl_recv(route, wanted(rank, tag), ignored(rank, tag), base, len, request);
}

APART int irecv_any(RECEIVE_ARGUMENTS, ompi_request_t **handle) { return start_request(post_receive, RECEIVE_CALL, true, handle); }

static int irecv(RECEIVE_ARGUMENTS, ompi_request_t **handle) {
    const struct vl_route *route = route_to(comm, rank);
    if (OPAL_UNLIKELY(!is_known(route) || !is_dense(type) || opal_using_threads() || !spares))
        return irecv_any(buffer, count, type, rank, tag, comm, handle);
    struct request *request = pop_spare();
    *handle = &request->super;
    tie(request, comm, rank, true);
    activate(request);
    return post_dense_receive(route, rank, tag, start_of(type, buffer), size_of(type, count), request);
}

APART int recv_any(RECEIVE_ARGUMENTS, ompi_status_public_t *status) {
    struct request request;
    begin_blocking(&request, rank);
    int error = post_receive(RECEIVE_CALL, &request);
    return error ? error : await(&request, status);
}

static int recv_blocking(RECEIVE_ARGUMENTS, ompi_status_public_t *status) {
    const struct vl_route *route = route_to(comm, rank);
    if (OPAL_UNLIKELY(!is_known(route) || !is_dense(type))) return recv_any(buffer, count, type, rank, tag, comm, status);
    struct request request;
    begin_blocking(&request, rank);
    post_dense_receive(route, rank, tag, start_of(type, buffer), size_of(type, count), &request);
    return await(&request, status);
}

static int irecv_init(RECEIVE_ARGUMENTS, ompi_request_t **handle) { return make_persistent(RECEIVE_CALL, true, handle); }

// Looks once. With a `message` it takes what it finds. A source that has closed is only silent, unless the caller `waits`.
static int look(int rank, int tag, ompi_communicator_t *comm, bool waits, int *found, ompi_message_t **message,
                ompi_status_public_t *status) {
    struct vl_outcome outcome;
    void *claim;
    int error = find_route(comm, rank);
    *found = false;
    if (message) *message = MPI_MESSAGE_NULL;
    if (error) return error;
    if (!vl_probe(route_to(comm, rank), wanted(rank, tag), ignored(rank, tag), &outcome, message ? &claim : NULL)
        || (outcome.end == VL_PEER_CLOSED && !waits)) {
        opal_progress();
        return OMPI_SUCCESS;
    }
    if (outcome.end != VL_SUCCEEDED) return outcome.code;
    *found = true;
    if (status != MPI_STATUS_IGNORE) set_status(status, outcome.tag, outcome.len);
    if (!message) return OMPI_SUCCESS;
    // Open MPI's list of these has inline atomics, which depend on how it was built.
    if (!(*message = OBJ_NEW(ompi_message_t))) return OMPI_ERR_OUT_OF_RESOURCE;
    OBJ_RETAIN(comm);
    (*message)->comm = comm;
    (*message)->req_ptr = claim;
    (*message)->peer = (int)(outcome.tag >> 32);
    (*message)->count = outcome.len;
    return OMPI_SUCCESS;
}

static int improbe(int rank, int tag, ompi_communicator_t *comm, int *found, ompi_message_t **message, ompi_status_public_t *status) {
    return look(rank, tag, comm, false, found, message, status);
}

static int mprobe(int rank, int tag, ompi_communicator_t *comm, ompi_message_t **message, ompi_status_public_t *status) {
    int found = false, error = OMPI_SUCCESS;
    while (!found && !error) error = look(rank, tag, comm, true, &found, message, status);
    return error;
}

static int iprobe(int rank, int tag, ompi_communicator_t *comm, int *found, ompi_status_public_t *status) {
    return improbe(rank, tag, comm, found, NULL, status);
}

static int probe(int rank, int tag, ompi_communicator_t *comm, ompi_status_public_t *status) {
    return mprobe(rank, tag, comm, NULL, status);
}

static int imrecv(void *buffer, size_t count, ompi_datatype_t *type, ompi_message_t **message, ompi_request_t **handle) {
    struct call call = {.buffer = buffer, .count = count, .type = type, .comm = (*message)->comm};
    struct layout layout;
    struct packing *packing = NULL;
    struct request *request = take_request();
    if (!request) return OMPI_ERR_OUT_OF_RESOURCE;
    tie(request, call.comm, (*message)->peer, false);
    activate(request);
    int error = lay_out(&call, false, &layout, &packing);
    if (error) return recycle(request), error;
    hold_memory(request, packing, NULL);
    *handle = &request->super;
    vl_recv_claimed((*message)->req_ptr, &layout.memory, request);
    forget_layout(&layout);
    OBJ_RELEASE(call.comm);
    if ((*message)->m_f_to_c_index != MPI_UNDEFINED) opal_pointer_array_set_item(&ompi_message_f_to_c_table, (*message)->m_f_to_c_index, NULL);
    OBJ_RELEASE(*message);
    *message = MPI_MESSAGE_NULL;
    return OMPI_SUCCESS;
}

static int mrecv(void *buffer, size_t count, ompi_datatype_t *type, ompi_message_t **message, ompi_status_public_t *status) {
    ompi_request_t *handle;
    int error = imrecv(buffer, count, type, message, &handle);
    if (error) return error;
    error = await((struct request *)handle, status);
    free_request(&handle);
    return error;
}
