# shellcheck shell=bash
# shellcheck disable=SC2154 # out, log and cpus come from rounds.sh.
# The stacks that one build of MPICH can run on. VERBLINE_TRANSPORT says whether over verbs or shm.
# shellcheck source=scripts/bench.d/shared/programs.sh
. scripts/bench.d/shared/programs.sh

# stacks LINE FIELD COMMAND...: a contender for each stack.
stacks() {
  contender verbline once verbline "$1" "$2" on_verbline "${@:3}"
  contender UCX once ucx "$1" "$2" on_ucx "${@:3}"
  contender libfabric once libfabric "$1" "$2" on_libfabric "${@:3}"
  [ "$VERBLINE_TRANSPORT" = verbs ] || contender "MPICH's own" once own "$1" "$2" "${@:3}"
}

on_ucx() {
  local -x MPIR_CVAR_NOLOCAL=1 MPIR_CVAR_CH4_NETMOD=ucx
  if [ "$VERBLINE_TRANSPORT" = shm ]; then
    UCX_TLS=sm,self "$@"
  else
    # On SoftRoCE one rank often spins for ever in MPI_Finalize. A run that fails sooner lacks figures.
    UCX_TLS=rc_verbs,ud_verbs,self FINALIZE_SECONDS=2 "$@" || true
  fi
}

on_libfabric() {
  local provider=shm
  [ "$VERBLINE_TRANSPORT" = shm ] || provider='verbs;ofi_rxm'
  # By default the verbs stack's completion queue is larger than SoftRoCE allows.
  MPIR_CVAR_NOLOCAL=1 MPIR_CVAR_CH4_NETMOD=ofi FI_PROVIDER=$provider FI_UNIVERSE_SIZE=4 "$@"
}

on_verbline() { on_verbline_under "$(mpich_prefix)" "$@"; }

# pair TEST...: MPI starts slowly in a guest, so one job runs every test.
pair() {
  timeout 180 "$(mpich_prefix)/bin/mpiexec" -n 2 -bind-to "user:${cpus[0]},${cpus[1]}" "$out/bin/pair-mpich" "$@"
}

build_pair() {
  local mpich
  mpich=$(mpich_prefix)
  mpi_compile "$mpich" benches/mpi/pair.c "$out/bin/pair-mpich"
  build_tool
}

describe_stacks() { describe "$(conda_versions "$(mpich_prefix)" mpich ucx libfabric)"; }
