// Makes accesses to a dynamic window safe beside MPI_Win_attach and MPI_Win_detach.
//
// Open MPI 5's `osc/rdma` finds an address in its target's sorted table of attached memory. On one host
// it searches the table with no lock, and across hosts it reads the length before it takes the lock. So
// while the target moves entries, a right address can fail with OMPI_ERR_RMA_RANGE, before anything has
// been done. Such an access is tried again, until it has failed with no change under way at its target.

#include "glue.h"

#if OMPI_MAJOR_VERSION >= 5
#include "ompi/mca/osc/base/base.h"
#include "ompi/mca/osc/osc.h"
#include "ompi/win/win.h"

// What vl_note_changes adds as a change begins and ends.
static const uint64_t BEGINS = (1ull << 32) + 1, ENDS = -1ull;

static ompi_osc_base_component_select_fn_t select_rdma;
// All of its windows have the same functions.
static ompi_osc_base_module_t rdma;

// Says whether the attempt that has just failed may have met a change. `seen` is the target's word from
// before that attempt, or ENDS for the first.
static bool may_have_raced(ompi_win_t *window, int rank, uint64_t *seen) {
    opal_process_name_t name = ompi_group_get_proc_name(window->w_group, rank);
    uint64_t before = *seen;
    // The target may be waiting for us to give up its table's lock.
    opal_progress();
    if (add_peer(name) || vl_read_changes(vl_find_peer(name.jobid, name.vpid), seen)) return false;
    return *seen != before || (uint32_t)*seen != 0;
}

#define GUARDED(name, parameters, ...)                                                          \
    static int guarded_##name parameters {                                                      \
        uint64_t seen = ENDS;                                                                   \
        int error;                                                                              \
        do error = rdma.osc_##name(__VA_ARGS__);                                                \
        while (error == OMPI_ERR_RMA_RANGE && may_have_raced(window, rank, &seen));             \
        return error;                                                                           \
    }

#define ORIGIN void *origin, int origin_count, ompi_datatype_t *origin_type
#define RESULT void *result, int result_count, ompi_datatype_t *result_type
#define TARGET int rank, ptrdiff_t place, int count, ompi_datatype_t *type
#define ENDS_OF_ACCESS origin, origin_count, origin_type, rank, place, count, type
#define ENDS_OF_FETCH origin, origin_count, origin_type, result, result_count, result_type, rank, place, count, type

GUARDED(put, (const ORIGIN, TARGET, ompi_win_t *window), ENDS_OF_ACCESS, window)
GUARDED(get, (ORIGIN, TARGET, ompi_win_t *window), ENDS_OF_ACCESS, window)
GUARDED(accumulate, (const ORIGIN, TARGET, struct ompi_op_t *op, ompi_win_t *window), ENDS_OF_ACCESS, op, window)
GUARDED(get_accumulate, (const ORIGIN, RESULT, TARGET, struct ompi_op_t *op, ompi_win_t *window), ENDS_OF_FETCH, op, window)
GUARDED(rput, (const ORIGIN, TARGET, ompi_win_t *window, ompi_request_t **request), ENDS_OF_ACCESS, window, request)
GUARDED(rget, (ORIGIN, TARGET, ompi_win_t *window, ompi_request_t **request), ENDS_OF_ACCESS, window, request)
GUARDED(raccumulate, (const ORIGIN, TARGET, struct ompi_op_t *op, ompi_win_t *window, ompi_request_t **request), ENDS_OF_ACCESS, op,
        window, request)
GUARDED(rget_accumulate, (const ORIGIN, RESULT, TARGET, struct ompi_op_t *op, ompi_win_t *window, ompi_request_t **request),
        ENDS_OF_FETCH, op, window, request)
GUARDED(fetch_and_op,
        (const void *origin, void *result, ompi_datatype_t *type, int rank, ptrdiff_t place, struct ompi_op_t *op, ompi_win_t *window),
        origin, result, type, rank, place, op, window)
GUARDED(compare_and_swap,
        (const void *origin, const void *expected, void *result, ompi_datatype_t *type, int rank, ptrdiff_t place, ompi_win_t *window),
        origin, expected, result, type, rank, place, window)

static int noted_attach(ompi_win_t *window, void *base, size_t len) {
    vl_note_changes(BEGINS);
    int error = rdma.osc_win_attach(window, base, len);
    vl_note_changes(ENDS);
    return error;
}

static int noted_detach(ompi_win_t *window, const void *base) {
    vl_note_changes(BEGINS);
    int error = rdma.osc_win_detach(window, base);
    vl_note_changes(ENDS);
    return error;
}

static int select_guarded(ompi_win_t *window, void **base, size_t size, int unit, ompi_communicator_t *comm, opal_info_t *info,
                          int flavor, int *model) {
    // The word is exposed before any peer has the window.
    int error = flavor == MPI_WIN_FLAVOR_DYNAMIC ? vl_note_changes(0) : OMPI_SUCCESS;
    if (!error) error = select_rdma(window, base, size, unit, comm, info, flavor, model);
    if (error || flavor != MPI_WIN_FLAVOR_DYNAMIC) return error;
    ompi_osc_base_module_t *module = window->w_osc_module;
#define REPLACE(name, with) (rdma.osc_##name = module->osc_##name, module->osc_##name = with)
#define GUARD(name) REPLACE(name, guarded_##name)
    GUARD(put), GUARD(get), GUARD(accumulate), GUARD(get_accumulate), GUARD(fetch_and_op), GUARD(compare_and_swap);
    GUARD(rput), GUARD(rget), GUARD(raccumulate), GUARD(rget_accumulate);
    REPLACE(win_attach, noted_attach), REPLACE(win_detach, noted_detach);
    return OMPI_SUCCESS;
}

static void guard_dynamic_windows(bool guards) {
    static ompi_osc_base_component_t *guarded;
    if (guarded) guarded->osc_select = select_rdma;
    guarded = NULL;
    if (!guards) return vl_forget_changes();
    mca_base_component_list_item_t *item;
    OPAL_LIST_FOREACH (item, &ompi_osc_base_framework.framework_components, mca_base_component_list_item_t) {
        if (strcmp(item->cli_component->mca_component_name, "rdma") != 0) continue;
        guarded = (ompi_osc_base_component_t *)item->cli_component;
        select_rdma = guarded->osc_select;
        guarded->osc_select = select_guarded;
    }
}
#else
// Version 4.1 sends accesses as messages, which the target looks up itself.
static void guard_dynamic_windows(bool guards) { (void)guards; }
#endif
