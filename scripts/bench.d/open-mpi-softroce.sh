# shellcheck shell=bash
# One MPI program and one Open MPI build on three network stacks, on SoftRoCE in one guest.
# shellcheck source=scripts/bench.d/shared/open-mpi.sh
. scripts/bench.d/shared/open-mpi.sh

table() {
  local tests=("lat:8:$(iterations 3000)" "bw:8:$(iterations 800):64")
  work '8 B latency' us 'at most' 0.9
  open_mpi_stacks 0 median open_mpi_pair "${tests[@]}"
  work '8 B message rate' messages/s 'at least' 8
  open_mpi_stacks 1 messages_per_s open_mpi_pair "${tests[@]}"
}

in_guest() { run_rounds table; }

prepare() { build_open_mpi_pair; }

run() {
  describe_open_mpi
  run_in_guest
}
