// From a communicator's rank to a peer, and the errors that name one. Nothing is looked up until it is used.

#include "glue.h"
#include "ompi/errhandler/errcode.h"
#include "ompi/mca/pml/base/base.h"
#if OMPI_MAJOR_VERSION >= 5
#include "opal/mca/pmix/pmix-internal.h"
#define OPAL_PMIX_GLOBAL PMIX_GLOBAL
#else
#include "opal/mca/pmix/pmix.h"
#endif

#define ADDRESS_KEY "pml.verbline"

// A program with sessions may start the MPI again, as all its ranks do together, and then has new
// addresses. Another host's PMIx would go on giving the old one for a key that it knows.
static char own_job_key[sizeof ADDRESS_KEY + 16];

enum { CELL_PAYLOAD = 100 };

#ifdef MPI_ERR_PROC_FAILED
#define FAILURE_CLASS MPI_ERR_PROC_FAILED
#else
#define FAILURE_CLASS MPI_ERR_OTHER
#endif

static int register_error(const char *text) {
    char line[MPI_MAX_ERROR_STRING];
    int code = ompi_mpi_errcode_add(strstr(text, "verbline: rank ") ? FAILURE_CLASS : MPI_ERR_OTHER);
    snprintf(line, sizeof line, "%s", text);
    ompi_mpi_errnum_add_string(code, line, (int)strlen(line) + 1);
    return code;
}

static int open_endpoint(void) {
    size_t len;
    int error;
    const void *address = vl_open(OPAL_PROC_MY_NAME.jobid, OPAL_PROC_MY_NAME.vpid, register_error, &len);
    if (!address) return OMPI_ERROR;
    static unsigned starts;
    snprintf(own_job_key, sizeof own_job_key, ADDRESS_KEY ".%u", ++starts);
    OPAL_MODEX_SEND_STRING(error, OPAL_PMIX_GLOBAL, ADDRESS_KEY, address, len);
    if (!error) OPAL_MODEX_SEND_STRING(error, OPAL_PMIX_GLOBAL, own_job_key, address, len);
    if (error) vl_close();
    return error;
}

static int add_peer(opal_process_name_t name) {
    void *address;
    size_t len;
    int error;
    if (vl_find_peer(name.jobid, name.vpid)) return OMPI_SUCCESS;
    const char *key = name.jobid == OPAL_PROC_MY_NAME.jobid ? own_job_key : ADDRESS_KEY;
    OPAL_MODEX_RECV_STRING(error, key, &name, (uint8_t **)&address, &len);
    if (error || !address) {
        char text[MPI_MAX_ERROR_STRING];
        snprintf(text, sizeof text, "verbline: rank %u of job %x has no address for the PML: install the same Verbline "
                 "on its host, and start its job with `verbline exec`", name.vpid, name.jobid);
        return register_error(text);
    }
    error = vl_add_peer(address, len);
    free(address);
    return error;
}

// Another job's addresses are at hand only while it is being met.
static int add_procs(ompi_proc_t **procs, size_t count) {
    int error = mca_pml_base_pml_check_selected("verbline", procs, count);
    for (size_t i = 0; i < count && !error; i++) {
        if (procs[i]->super.proc_name.jobid == OPAL_PROC_MY_NAME.jobid) continue;
        error = add_peer(procs[i]->super.proc_name);
        if (error) fprintf(stderr, "%s\n", ompi_mpi_errnum_get_string(error));
    }
    return error ? OMPI_ERR_UNREACH : OMPI_SUCCESS;
}

// A connection lasts until one of its ends closes, since the peer may be in another communicator.
static int del_procs(ompi_proc_t **procs, size_t count) {
    (void)procs, (void)count;
    return OMPI_SUCCESS;
}

#if OMPI_MAJOR_VERSION >= 5
// A communicator that was made from a group has another index at each rank, and a wide id that they
// share. Its base is a count, and nearly always all of it.
static uint32_t context_of(ompi_communicator_t *comm) {
    if (OMPI_COMM_IS_GLOBAL_INDEX(comm)) return comm->c_index;
    return 1u << 31 | (uint32_t)(comm->c_contextid.cid_base + (comm->c_contextid.cid_sub.u64 * 0x9e3779b97f4a7c15 >> 33));
}

// Two wide ids can give one context, about once in 2^31 pairs.
static bool is_context_taken(ompi_communicator_t *comm) {
    for (int index = 0; !OMPI_COMM_IS_GLOBAL_INDEX(comm) && index < ompi_comm_get_num_communicators(); index++) {
        ompi_communicator_t *other = ompi_comm_lookup(index);
        if (other && other != comm && context_of(other) == context_of(comm)) return true;
    }
    return false;
}
#else
static uint32_t context_of(ompi_communicator_t *comm) { return comm->c_contextid; }
static bool is_context_taken(ompi_communicator_t *comm) { return (void)comm, false; }
#endif

// The route for MPI_ANY_SOURCE lies before that of rank 0.
HOT struct vl_route *route_to(ompi_communicator_t *comm, int rank) {
    _Static_assert(MPI_ANY_SOURCE == -1, "it is an index");
    return (struct vl_route *)comm->c_pml_comm + rank;
}

HOT int rank_of(const struct vl_route *route) { return (int)(route - route_to(route->comm, 0)); }
HOT bool is_known(const struct vl_route *route) { return __atomic_load_n(&route->comm, __ATOMIC_ACQUIRE); }

static int add_comm(ompi_communicator_t *comm) {
    if (is_context_taken(comm)) return register_error("verbline: this communicator's id is too like another's: create it again");
    struct vl_route *routes = calloc((size_t)ompi_group_size(comm->c_remote_group) + 1, sizeof *routes);
    if (!routes) return OMPI_ERR_OUT_OF_RESOURCE;
    routes[0] = (struct vl_route){.context = context_of(comm), .comm = comm};
    comm->c_pml_comm = (struct mca_pml_comm_t *)(routes + 1);
    return OMPI_SUCCESS;
}

static int del_comm(ompi_communicator_t *comm) {
    if (comm->c_pml_comm) free(route_to(comm, MPI_ANY_SOURCE));
    comm->c_pml_comm = NULL;
    return OMPI_SUCCESS;
}

// Threads that race here find the same.
static int find_route(ompi_communicator_t *comm, int rank) {
    struct vl_route *route = route_to(comm, rank);
    if (is_known(route)) return OMPI_SUCCESS;
    opal_process_name_t name = ompi_group_get_proc_name(comm->c_remote_group, rank);
    int error = add_peer(name);
    if (error) return error;
    route->context = context_of(comm), route->sender = label(comm->c_my_rank, 0), route->peer = vl_find_peer(name.jobid, name.vpid);
    bool is_local = OPAL_PROC_ON_LOCAL_NODE(ompi_comm_peer_lookup(comm, rank)->super.proc_flags);
    route->tiny = is_local && vl_has_shared_memory() ? CELL_PAYLOAD + 1 : 0;
    __atomic_store_n(&route->comm, comm, __ATOMIC_RELEASE);
    return OMPI_SUCCESS;
}
