# shellcheck shell=bash
# shellcheck disable=SC2154 # out, log and cpus come from rounds.sh.
# The tool beside UCX, libfabric and Open MPI, each on its own shared memory, with no emulation.
#
# All have their two processes pinned to the same two CPUs, read a clock at each round trip and give
# the median, and reuse their buffers: one to send from, and one to receive into.
# shellcheck source=scripts/bench.d/shared/programs.sh
. scripts/bench.d/shared/programs.sh

table() {
  local trips small large span
  trips=$(iterations 500000) small=$(iterations 10000000) large=$(iterations 6000) span=$(iterations 500)
  work '8 B latency' us 'at most' 0.9
  contender verbline once lat 0 median tool lat -s 8 -n "$trips"
  contender UCX once ucx-lat 0 figure ucx 2 -t tag_lat -s 8 -n "$trips"
  others median "lat:8:$trips"
  work '8 B message rate' messages/s 'at least' 1.5
  contender verbline once rate 0 messages_per_s tool bw -s 8 -n "$small"
  contender UCX once ucx-rate 0 figure ucx 8 -t tag_bw -s 8 -O 128 -n "$small"
  others messages_per_s "bw:8:$span:128"
  # A pool has huge pages, which the rivals' buffers lack, so ordinary memory is measured too.
  bandwidth '1 MiB from a pool' pool
  bandwidth '1 MiB from ordinary memory' heap
}

# bandwidth NAME MEMORY
bandwidth() {
  work "$1" MiB/s 'at least' 1
  contender verbline once "$2" 0 mib_per_s tool bw -s 1M --memory "$2" -n "$large"
  contender UCX once ucx-large 0 figure ucx 6 -t tag_bw -s 1048576 -w 100 -n "$large"
  others mib_per_s "bw:1048576:$span:64"
}

# others FIELD TEST
others() {
  contender libfabric once "fabric-$2" 0 "$1" env FI_PROVIDER=shm timeout 60 "$out/bin/fabric_pair" "${cpus[@]:0:2}" "$2"
  contender 'Open MPI' once "openmpi-$2" 0 "$1" open_mpi "$2"
}

open_mpi() {
  local program=("$out/bin/pair-openmpi" "$1")
  timeout 60 "$(openmpi_prefix)/bin/mpiexec" --allow-run-as-root --oversubscribe --bind-to none \
    --mca pml ob1 --mca btl self,sm --mca mpi_yield_when_idle 0 \
    -n 1 taskset -c "${cpus[0]}" "${program[@]}" : -n 1 taskset -c "${cpus[1]}" "${program[@]}"
}

compile_for_open_mpi() {
  local prefix
  prefix=$(openmpi_prefix) && mpi_compile "$prefix" benches/mpi/pair.c "$out/bin/pair-openmpi"
}

prepare() {
  build_tool
  for_rival fabric_pair compile_rival fabric_pair -lfabric
  for_rival pair-openmpi compile_for_open_mpi
}

run() {
  [ ! -e "$out/bin/fabric_pair" ] || describe "$(conda_versions "$(mpich_prefix)" ucx libfabric)"
  [ ! -e "$out/bin/pair-openmpi" ] || describe "$(conda_versions "$(openmpi_prefix)" openmpi)"
  VERBLINE_TRANSPORT=shm run_rounds table
}
