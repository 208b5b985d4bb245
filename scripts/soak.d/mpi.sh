# shellcheck shell=bash
# The provider's tests at their full length, MPICH and Open MPI 5 with a million sends or puts at
# once on shared memory, and then every MPI case across two SoftRoCE guests.

run() {
  RDMA_TEST_LONG=1 ci/provider
  export TEST_MPIS='mpich openmpi'
  TEST_BURST=1000000 TEST_CASES='^a_burst_' ci/mpi shm
  RXE_TIMEOUT=${RXE_TIMEOUT:-3600} ci/mpi verbs
}
