# shellcheck shell=bash
# MPICH and Open MPI 5 with a million sends or puts at once on shared memory, and then every MPI
# case across two SoftRoCE guests.

run() {
  export TEST_MPIS='mpich openmpi'
  TEST_BURST=1000000 TEST_CASES='^a_burst_' ci/mpi shm
  ci/mpi verbs
}
