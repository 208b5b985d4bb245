// Sends of every mode. A standard one from one buffer, to a rank that is known, takes the short way.

#include "glue.h"

static int post_send(const struct call *call, struct request *request);

// The copy goes as a standard send that nobody waits for.
static int post_buffered(const struct call *call, struct request *request, size_t len) {
    // A refusal has polled, which may have ended earlier sends.
    void *copy = mca_pml_base_bsend_request_alloc_buf(len);
    if (!copy && !(copy = mca_pml_base_bsend_request_alloc_buf(len))) return OMPI_ERR_BUFFER;
    struct request *carrier = take_request();
    if (!carrier) return mca_pml_base_bsend_request_free(copy), OMPI_ERR_OUT_OF_RESOURCE;
    pack_all(call, copy);
    tie(carrier, call->comm, call->rank, false);
    activate(carrier);
    hold_memory(carrier, NULL, copy);
    carrier->flags |= ABANDONED;
    vl_send(route_to(call->comm, call->rank), label(call->comm->c_my_rank, call->tag), copy, len, carrier);
    // This sends it, if it was held to share a frame.
    progress();
    end_at_once(request, MPI_SUCCESS);
    return OMPI_SUCCESS;
}

static int post_send(const struct call *call, struct request *request) {
    struct layout layout;
    struct packing *packing = NULL;
    size_t len = size_of(call->type, call->count);
    int error = find_route(call->comm, call->rank);
    if (error) return error;
    if (call->mode == MCA_PML_BASE_SEND_BUFFERED && len > 0) return post_buffered(call, request, len);
    if ((error = lay_out(call, true, &layout, &packing))) return error;
    hold_memory(request, packing, NULL);
    vl_send_any(route_to(call->comm, call->rank), label(call->comm->c_my_rank, call->tag),
                call->mode == MCA_PML_BASE_SEND_SYNCHRONOUS, &layout.memory, request);
    forget_layout(&layout);
    return OMPI_SUCCESS;
}

#define SEND_ARGUMENTS                                                                                       \
    const void *buffer, size_t count, ompi_datatype_t *type, int rank, int tag, mca_pml_base_send_mode_t mode, \
        ompi_communicator_t *comm
#define SEND_CALL (&(struct call){(void *)buffer, count, type, rank, tag, comm, mode})

APART int isend_any(SEND_ARGUMENTS, ompi_request_t **handle) { return start_request(post_send, SEND_CALL, false, handle); }

static int post_dense(const struct vl_route *route, uint64_t tag, const void *base, size_t len, void *handle) {
    struct request *request = take_request();
    if (!request) return OMPI_ERR_OUT_OF_RESOURCE;
    *(ompi_request_t **)handle = &request->super;
    tie(request, route->comm, rank_of(route), false);
    activate(request);
    vl_send(route, tag, base, len, request);
    return OMPI_SUCCESS;
}

static int isend(SEND_ARGUMENTS, ompi_request_t **handle) {
    const struct vl_route *route = route_to(comm, rank);
    if (OPAL_UNLIKELY(!is_known(route) || mode != MCA_PML_BASE_SEND_STANDARD || !is_dense(type) || opal_using_threads()))
        return isend_any(buffer, count, type, rank, tag, mode, comm, handle);
    *handle = &copied;
    size_t len = size_of(type, count);
    if (++burst < shares_from && len < route->tiny)
        return vl_send_alone_or(route, route->sender | (uint32_t)tag, start_of(type, buffer), len, handle, post_dense);
    return vl_send_shared_or(route, route->sender | (uint32_t)tag, start_of(type, buffer), len, handle, post_dense);
}

// A small message needs no receive, however long it waits here for a connection or a credit. Only our
// own polls run meanwhile: Open MPI 4.1's one-sided calls send under a lock that their progress takes too.
static int send_dense(const struct vl_route *route, uint64_t tag, const void *base, size_t len, void *unused) {
    (void)unused;
    int error;
    while ((error = vl_inject(route, tag, base, len)) == VL_BUSY) progress();
    if (error != VL_TOO_LONG) return error;
    struct request request;
    begin_blocking(&request, rank_of(route));
    vl_send(route, tag, base, len, &request);
    return await(&request, MPI_STATUS_IGNORE);
}

APART int send_any(SEND_ARGUMENTS) {
    int error = find_route(comm, rank);
    if (error) return error;
    if (mode == MCA_PML_BASE_SEND_STANDARD && is_dense(type))
        return vl_send_alone_or(route_to(comm, rank), label(comm->c_my_rank, tag), start_of(type, buffer), size_of(type, count), NULL, send_dense);
    struct request request;
    begin_blocking(&request, rank);
    error = post_send(SEND_CALL, &request);
    return error ? error : await(&request, MPI_STATUS_IGNORE);
}

static int send_blocking(SEND_ARGUMENTS) {
    const struct vl_route *route = route_to(comm, rank);
    if (OPAL_UNLIKELY(!is_known(route) || mode != MCA_PML_BASE_SEND_STANDARD || !is_dense(type)))
        return send_any(buffer, count, type, rank, tag, mode, comm);
    return vl_send_alone_or(route, route->sender | (uint32_t)tag, start_of(type, buffer), size_of(type, count), NULL, send_dense);
}

static int isend_init(SEND_ARGUMENTS, ompi_request_t **handle) { return make_persistent(SEND_CALL, false, handle); }
