# shellcheck shell=bash
# shellcheck disable=SC2154 # out comes from rounds.sh.
# Programs under one Open MPI build on four kinds of shared memory, with no emulation.
# shellcheck source=scripts/bench.d/shared/open-mpi.sh
. scripts/bench.d/shared/open-mpi.sh

solver() { open_mpi_job "$out/bin/poisson" 64 | sed -n 's/.* iterations of \([0-9.]*\) µs, .*, correct$/{"each": \1}/p'; }

# shellcheck disable=SC2034 # open_mpi_stacks reads `job`, and rounds.sh `slow_target`.
table() {
  local job tests=("lat:8:$(iterations 500000)" "bw:8:$(iterations 300):64" "sum:8:$(iterations 300000)" "bw:1048576:$(iterations 300):64")
  work '8 B latency' us 'at most' 0.9
  open_mpi_stacks 0 median open_mpi_pair "${tests[@]}"
  slow_target=1.3 work '8 B message rate' messages/s 'at least' 1.05
  open_mpi_stacks 1 messages_per_s open_mpi_pair "${tests[@]}"
  work '8 B allreduce' us 'at most' 1
  open_mpi_stacks 2 mean open_mpi_pair "${tests[@]}"
  work '1 MiB bandwidth' MiB/s 'at least' 1.3
  open_mpi_stacks 3 mib_per_s open_mpi_pair "${tests[@]}"
  work 'MPI_Ssend from 4 threads a core' messages/s 'at least' 1
  job=-threads open_mpi_stacks 0 messages_per_s open_mpi_pair "ssend:4:$(iterations 300)"
  work 'a step of examples/rsmpi' us 'at most' 1
  job=-solver open_mpi_stacks 0 each solver
}

build_solver() (
  local prefix
  prefix=$(openmpi_prefix)
  need_packages libclang-dev
  export MPICC=$prefix/bin/mpicc OMPI_CC=gcc
  cargo rustc --locked --quiet --release --manifest-path examples/rsmpi/Cargo.toml --target-dir target/rsmpi \
    -- -C "link-arg=-Wl,-rpath,$prefix/lib"
  cp target/rsmpi/release/poisson "$out/bin/"
)

prepare() {
  build_open_mpi_pair
  build_solver
}

run() {
  describe_open_mpi
  VERBLINE_TRANSPORT=shm run_rounds table
}
