// The PML as Open MPI sees it, and the checks that come before any use of its private layouts.
// This is the one file to compile: each part uses those before it, and the short ways are inlined.

#include "glue.h"

#include <dlfcn.h>
#include <link.h>

#include "ompi/runtime/params.h"
#if OMPI_MAJOR_VERSION >= 5
#include "opal/mca/accelerator/base/base.h"
#endif

#include "routes.c"
#include "datatypes.c"
#include "requests.c"
#include "waits.c"
#include "send.c"
#include "receive.c"
#include "windows.c"

// MPI_Startall drops the result, so a refusal ends its request instead.
static int start(size_t count, ompi_request_t **handles) {
    for (size_t i = 0; i < count; i++) {
        struct persistent *persistent = (struct persistent *)handles[i];
        if (!persistent || handles[i]->req_type != OMPI_REQUEST_PML) continue;
        activate(&persistent->request);
        int error = (persistent->request.is_cancellable ? post_receive : post_send)(&persistent->call, &persistent->request);
        if (error) end_at_once(&persistent->request, ompi_errcode_get_mpi_code(error));
    }
    return OMPI_SUCCESS;
}

static int enable(bool is_enabled) {
    take_over_waits(is_enabled);
    guard_dynamic_windows(is_enabled);
    return OMPI_SUCCESS;
}

static int dump(ompi_communicator_t *comm, int verbose) {
    (void)comm, (void)verbose;
    return OMPI_ERR_NOT_IMPLEMENTED;
}

static mca_pml_base_module_t module = {
    .pml_add_procs = add_procs,
    .pml_del_procs = del_procs,
    .pml_enable = enable,
    .pml_progress = progress,
    .pml_add_comm = add_comm,
    .pml_del_comm = del_comm,
    .pml_irecv_init = irecv_init,
    .pml_irecv = irecv,
    .pml_recv = recv_blocking,
    .pml_isend_init = isend_init,
    .pml_isend = isend,
    .pml_send = send_blocking,
    .pml_iprobe = iprobe,
    .pml_probe = probe,
    .pml_start = start,
    .pml_improbe = improbe,
    .pml_mprobe = mprobe,
    .pml_imrecv = imrecv,
    .pml_mrecv = mrecv,
    .pml_dump = dump,
    .pml_max_contextid = 1 << 24,
    .pml_max_tag = INT_MAX,
#if OMPI_MAJOR_VERSION >= 5
    .pml_flags = MCA_PML_BASE_FLAG_SUPPORTS_EXT_CID,
#endif
};

// The size that the library's symbol table gives an object.
static size_t exported_size(const void *object) {
    Dl_info info;
    const ElfW(Sym) *symbol = NULL;
    return dladdr1(object, &info, (void **)&symbol, RTLD_DL_SYMENT) && symbol ? symbol->st_size : 0;
}

static const char *mismatch(void) {
    char text[MPI_MAX_LIBRARY_VERSION_STRING];
    int len, major, minor;
    PMPI_Get_library_version(text, &len);
    if (sscanf(text, "Open MPI v%d.%d", &major, &minor) != 2 || major != OMPI_MAJOR_VERSION || minor != OMPI_MINOR_VERSION)
        return "the version";
#define CHECK_CLASS(type) \
    if (OBJ_CLASS(type)->cls_sizeof != sizeof(type)) return "the size of " #type
    CHECK_CLASS(opal_object_t);
    CHECK_CLASS(opal_mutex_t);
    CHECK_CLASS(opal_convertor_t);
    CHECK_CLASS(opal_datatype_t);
    CHECK_CLASS(ompi_datatype_t);
    CHECK_CLASS(ompi_request_t);
    CHECK_CLASS(ompi_message_t);
    CHECK_CLASS(ompi_proc_t);
    CHECK_CLASS(ompi_group_t);
    CHECK_CLASS(ompi_communicator_t);
#if OMPI_MAJOR_VERSION >= 5
    CHECK_CLASS(ompi_win_t);
#endif
    if (exported_size(&mca_pml) != sizeof mca_pml) return "the size of a PML's module";
    const ompi_datatype_t *sample = MPI_DOUBLE;
    if (size_of(sample, 1) != sizeof(double) || !is_dense(sample) || start_of(sample, NULL)) return "the layout of a datatype";
    return NULL;
}

static const char *objection(void) {
#if OPAL_ENABLE_HETEROGENEOUS_SUPPORT
    return "the PML does not convert between architectures: use an Open MPI built without `--enable-heterogeneous`";
#elif OMPI_MAJOR_VERSION >= 5
#if OPAL_ENABLE_FT_MPI
    if (ompi_ftmpi_enabled) return "the PML cannot revoke a communicator: run without `--with-ft`";
#endif
    if (strcmp(opal_accelerator_base_selected_component.base_version.mca_component_name, "null") != 0)
        return "the PML cannot reach a GPU's memory: if the program passes none to MPI, set OMPI_MCA_accelerator=null";
#elif OPAL_CUDA_SUPPORT
    if (opal_cuda_support) return "the PML cannot reach a GPU's memory: if the program passes none to MPI, set OMPI_MCA_opal_cuda_support=0";
#endif
    return NULL;
}

// What keeps the endpoint from opening would stop the provider too, so the job ends with that one line.
static void *init(void) {
    if (open_endpoint() != OMPI_SUCCESS) exit(EXIT_FAILURE);
    return &module;
}

static void finalize(void) {
    opal_progress_unregister(progress);
    enable(false);
    vl_close();
    free_spares();
}

__attribute__((visibility("default"))) const struct verbline_glue verbline_glue = {VL_GLUE_VERSION, mismatch, objection, init, finalize};
