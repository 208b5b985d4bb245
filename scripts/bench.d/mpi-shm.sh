# shellcheck shell=bash
# One MPI program and one MPICH build on four kinds of shared memory, with no emulation.
# shellcheck source=scripts/bench.d/shared/stacks.sh
. scripts/bench.d/shared/stacks.sh

table() {
  local tests=("lat:8:$(iterations 500000)" "bw:8:$(iterations 500):64" "bw:1048576:$(iterations 500):64")
  work '8 B latency' us 'at most' 1
  stacks 0 median pair "${tests[@]}"
  work '8 B message rate' messages/s 'at least' 1
  stacks 1 messages_per_s pair "${tests[@]}"
  work '1 MiB bandwidth' MiB/s 'at least' 0.95
  stacks 2 mib_per_s pair "${tests[@]}"
}

prepare() { build_pair; }

run() {
  describe_stacks
  VERBLINE_TRANSPORT=shm run_rounds table
}
