# shellcheck shell=bash
# Latency and bandwidth at each power of two, under one Open MPI build on three kinds of shared memory.
# shellcheck source=scripts/bench.d/shared/open-mpi.sh
. scripts/bench.d/shared/open-mpi.sh

# libfabric's `shm` does not get through the sweep, and in the `open-mpi` part it is several times the slowest.
without_libfabric=1

table() {
  local power size window tests=()
  for power in {0..24}; do
    # Each test takes some tens of milliseconds, so a window is cut to 128 MiB.
    size=$((1 << power)) window=$((power < 22 ? 64 : 1 << (27 - power)))
    tests+=("lat:$size:$(($(iterations $(((1 << 27) / (size + 4096)))) + 4))" "bw:$size:$(iterations 40):$window")
  done
  for power in {0..24}; do
    work "sweep: latency at $(size_name "$power")" us 'at most' 1.05
    open_mpi_stacks $((2 * power)) median open_mpi_pair "${tests[@]}"
  done
  for power in {0..24}; do
    work "sweep: bandwidth at $(size_name "$power")" MiB/s 'at least' 0.95
    open_mpi_stacks $((2 * power + 1)) mib_per_s open_mpi_pair "${tests[@]}"
  done
}

prepare() { build_open_mpi_pair; }

run() {
  describe_open_mpi
  VERBLINE_TRANSPORT=shm run_rounds table
}
