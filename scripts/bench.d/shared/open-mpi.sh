# shellcheck shell=bash
# shellcheck disable=SC2154 # out, log and cpus come from rounds.sh.
# The stacks that one build of Open MPI can run on. VERBLINE_TRANSPORT says whether over verbs or shm.
# shellcheck source=scripts/bench.d/shared/programs.sh
. scripts/bench.d/shared/programs.sh

export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1 OMPI_MCA_mpi_yield_when_idle=0

# open_mpi_stacks LINE FIELD COMMAND...: a contender for each stack. The command runs once in a round for each `job`.
open_mpi_stacks() {
  contender verbline once "pml${job:-}" "$1" "$2" open_mpi_on_verbline "${@:3}"
  contender UCX once "pml-ucx${job:-}" "$1" "$2" open_mpi_on_ucx "${@:3}"
  [ -n "${without_libfabric:-}" ] || contender libfabric once "pml-cm${job:-}" "$1" "$2" open_mpi_on_libfabric "${@:3}"
  [ "$VERBLINE_TRANSPORT" = verbs ] || contender "Open MPI's own" once "pml-ob1${job:-}" "$1" "$2" open_mpi_on_its_own "${@:3}"
}

open_mpi_on_ucx() {
  local -x OMPI_MCA_pml=ucx OMPI_MCA_btl=self OMPI_MCA_pml_ucx_tls=any OMPI_MCA_pml_ucx_devices=any
  if [ "$VERBLINE_TRANSPORT" = shm ]; then
    UCX_TLS=sm,self "$@"
  else
    # As under MPICH, a rank may spin for ever in MPI_Finalize.
    UCX_TLS=rc_verbs,ud_verbs,self FINALIZE_SECONDS=2 "$@" || true
  fi
}

open_mpi_on_libfabric() {
  if [ "$VERBLINE_TRANSPORT" = shm ]; then
    # `mtl/ofi` takes no provider that reaches only this host.
    OMPI_MCA_pml=ob1 OMPI_MCA_btl=self,ofi OMPI_MCA_btl_ofi_mode=2 OMPI_MCA_btl_ofi_provider_include=shm FI_PROVIDER=shm "$@"
  else
    OMPI_MCA_pml=cm OMPI_MCA_mtl=ofi OMPI_MCA_btl=self OMPI_MCA_mtl_ofi_provider_include='verbs;ofi_rxm' \
      FI_PROVIDER='verbs;ofi_rxm' FI_UNIVERSE_SIZE=4 "$@"
  fi
}

open_mpi_on_its_own() { OMPI_MCA_pml=ob1 OMPI_MCA_btl=self,sm "$@"; }

open_mpi_on_verbline() {
  on_verbline_under "$(openmpi_prefix)" "$@"
  [ "$(open_mpi_path_taken "$log.stats")" = pml ] || die "the counters do not show that the PML carried this"
}

# open_mpi_job PROGRAM ARGUMENT...
open_mpi_job() {
  timeout 180 "$(openmpi_prefix)/bin/mpiexec" --oversubscribe --bind-to none \
    -n 1 taskset -c "${cpus[0]}" "$@" : -n 1 taskset -c "${cpus[1]}" "$@"
}

open_mpi_pair() { open_mpi_job "$out/bin/pair-openmpi" "$@"; }

build_open_mpi_pair() {
  local prefix
  prefix=$(openmpi_prefix)
  mpi_compile "$prefix" benches/mpi/pair.c "$out/bin/pair-openmpi"
  build_tool pml --open-mpi "$prefix"
}

describe_open_mpi() { describe "$(conda_versions "$(openmpi_prefix)" openmpi ucx libfabric)"; }
