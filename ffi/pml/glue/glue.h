// What the glue's files share. They are compiled as one unit, for one release of Open MPI.

#pragma once

#include "ompi_config.h"

#include "ompi/communicator/communicator.h"
#include "ompi/datatype/ompi_datatype.h"
#include "ompi/mca/pml/pml.h"
#include "ompi/request/request.h"
#include "opal/datatype/opal_convertor.h"
#include "opal/runtime/opal_progress.h"
#include "verbline.h"

#if OMPI_MAJOR_VERSION * 100 + OMPI_MINOR_VERSION != 401 && OMPI_MAJOR_VERSION * 100 + OMPI_MINOR_VERSION != 500
#error "the PML knows Open MPI 4.1 and 5.0 only"
#endif

#define HOT static inline __attribute__((always_inline))
#define APART static __attribute__((noinline))
#define COLD static __attribute__((noinline, cold))

// The arguments of a send or a receive.
struct call {
    void *buffer;
    size_t count;
    ompi_datatype_t *type;
    int rank, tag;
    ompi_communicator_t *comm;
    mca_pml_base_send_mode_t mode;
};

// A message's tag has its sender's rank in the high half. Collectives have negative tags, which
// MPI_ANY_TAG must not match.
HOT uint64_t label(int rank, int tag) { return (uint64_t)(uint32_t)rank << 32 | (uint32_t)tag; }
HOT uint64_t wanted(int rank, int tag) { return label(rank, tag + (tag == MPI_ANY_TAG)); }
HOT uint64_t ignored(int rank, int tag) { return label(rank >> 31, tag == MPI_ANY_TAG ? INT32_MAX : 0); }

HOT void set_status(ompi_status_public_t *status, uint64_t tag, size_t len) {
    status->MPI_SOURCE = (int)(tag >> 32);
    status->MPI_TAG = (int)tag;
    status->_ucount = len;
    status->_cancelled = false;
}
