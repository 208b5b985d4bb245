# shellcheck shell=bash
# shellcheck disable=SC2154 # ci/mpi sets work and mpis.
# Starts a job under each MPI, on this host or across two guests.

# shellcheck source=scripts/lib/relay.sh
. scripts/lib/relay.sh

declare -A prefixes
prefixes[mpich]=$(mpich_prefix)
prefixes[openmpi]=$(openmpi_prefix)
prefixes[openmpi4]=/usr

# Debian's plain names belong to whichever MPI its alternatives prefer.
mpi_program() { if [ "$1" = openmpi4 ]; then echo "/usr/bin/$2.openmpi"; else echo "${prefixes[$1]}/bin/$2"; fi; }

# Ranks outnumber the cores, so each MPI is told to give way when idle.
export MPIR_CVAR_CH4_PROGRESS_THROTTLE=1 MPIR_CVAR_CH4_PROGRESS_THROTTLE_NO_PROGRESS_COUNT=16 \
  OMPI_MCA_mpi_yield_when_idle=1 OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1
# Otherwise MPICH's own shared memory carries the traffic within a host.
export MPIR_CVAR_NOLOCAL=1
relay=$work/relay
two_hosts=

# launch MPI RANKS WORD...: runs the words, with that MPI's launcher in place of the word LAUNCHER.
# `seconds` may raise the time limit. An Open MPI whose name ends in -fallback is kept off the PML.
launch() {
  local mpi=${1%-fallback} ranks=$2 word command=() launcher limit=${seconds:-60}
  launcher=("$(mpi_program "$mpi" mpiexec)" -n "$ranks")
  [ "$mpi" = mpich ] || launcher+=(--oversubscribe --bind-to none)
  [ "$mpi" = "$1" ] || launcher+=(--mca pml ob1)
  if [ -n "$two_hosts" ]; then
    limit=${seconds:-300}
    mapfile -t -O ${#launcher[@]} launcher < <(relay_flags "$mpi" "$relay" "$ranks")
  fi
  for word in "${@:3}"; do
    if [ "$word" = LAUNCHER ]; then command+=("${launcher[@]}"); else command+=("$word"); fi
  done
  VERBLINE_STATS=1 timeout --kill-after 5 "$limit" "${command[@]}" < /dev/null
}

# busy_endpoints LOG MESSAGES: how many endpoints received at least so many.
busy_endpoints() {
  { grep -aoP 'verbline stats:.* messages_received=\K\d+' "$1" || true; } | awk -v least="$2" '$1 >= least' | wc -l
}

# across_guests FUNCTION ARGUMENT...: runs it in the first of two guests, and its jobs on both.
across_guests() {
  make_relay "$relay"
  local stage="RXE_CACHE=${cache@Q} ci/mpi" cases=${TEST_CASES:-} burst=${TEST_BURST:-} chosen=${mpis[*]}
  scripts/softroce "TEST_MPIS=${chosen@Q} TEST_CASES=${cases@Q} TEST_BURST=${burst@Q} $stage --first ${*@Q}" "$stage --second"
}

first_guest() {
  two_hosts=1
  trap 'end_relay "$relay"' EXIT
  "$@"
}

second_guest() { serve_relay "$relay"; }
