# shellcheck shell=bash
# Instructions on shared memory, which load does not change.
# shellcheck source=scripts/bench.d/shared/counts.sh
. scripts/bench.d/shared/counts.sh

prepare() { build_counted; }

run() {
  VERBLINE_TRANSPORT=shm run_own_counts
  VERBLINE_TRANSPORT=shm run_rounds mpi_instructions
}
