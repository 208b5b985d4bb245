# shellcheck shell=bash
# One MPI program and one MPICH build on three network stacks, on SoftRoCE in one guest.
# shellcheck source=scripts/bench.d/shared/stacks.sh
. scripts/bench.d/shared/stacks.sh

table() {
  local power size window tests=("lat:8:$(iterations 3000)" "bw:8:$(iterations 800):64")
  for power in {0..22}; do
    # The OSU benchmarks' window of 64, cut to what a guest moves in a fraction of a second.
    size=$((1 << power)) window=$((power < 16 ? 64 : power < 21 ? 1 << (22 - power) : 2))
    tests+=("bw:$size:$(iterations 200):$window")
  done
  work '8 B latency' us 'at most' 1
  stacks 0 median pair "${tests[@]}"
  work '8 B message rate' messages/s 'at least' 4
  stacks 1 messages_per_s pair "${tests[@]}"
  for power in {0..22}; do
    work "sweep: $(size_name "$power")" MiB/s 'at least' 0.95
    stacks $((power + 2)) mib_per_s pair "${tests[@]}"
  done
}

in_guest() { run_rounds table; }

prepare() { build_pair; }

run() {
  describe_stacks
  run_in_guest
}
