/* Ends a benchmark. With FINALIZE_SECONDS set, an MPI_Finalize that takes longer is killed, and the
 * figures are out by then. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static int finish(void) {
    const char *seconds = getenv("FINALIZE_SECONDS");
    fflush(stdout);
    if (seconds) alarm(atoi(seconds));
    return MPI_Finalize();
}
