# shellcheck shell=bash
# shellcheck disable=SC2034,SC2154 # The caller sets root, cache and out, and the suites read ours.
# Runs and judges the jobs of scripts/conformance, on the host or across two guests. Source system.sh and
# mpi.sh first.
#
# A job is SUITE/STACK/NAME/RANKS, and a path is `stock`, `shm` or `verbs`. A suite is a file in
# scripts/conformance.d with four functions:
#
#   SUITE_jobs                     prints each STACK/NAME/RANKS
#   SUITE_install STACK NAME...    gets these ready
#   SUITE_run                      runs $name for $stack on $ranks ranks, in an empty directory
#   SUITE_count                    prints the tests passed and skipped in $log, or fails

# shellcheck source=scripts/lib/relay.sh
. "$root/scripts/lib/relay.sh"

outside=$cache/outside
suites=(pingpong netpipe hpcc rsmpi mpi4py)
for suite in "${suites[@]}"; do
  # shellcheck source=/dev/null
  . "$root/scripts/conformance.d/$suite.sh"
done

# once MARKER COMMAND...
once() {
  [ ! -e "$1" ] || return 0
  mkdir -p "${1%/*}"
  "${@:2}" >&2
  : > "$1"
}

stack_prefix() {
  case $1 in
    mpich | libfabric2) mpich_prefix ;;
    openmpi) openmpi_prefix ;;
    openmpi4 | libfabric1) echo /usr ;;
  esac
}

# As on Verbline, this leaves an MPI no way round the provider.
stock_provider='tcp;ofi_rxm'
stock_selection=("FI_PROVIDER=$stock_provider" FI_TCP_IFACE=lo MPIR_CVAR_CH4_NETMOD=ofi MPIR_CVAR_NOLOCAL=1
  OMPI_MCA_pml=cm OMPI_MCA_mtl=ofi "OMPI_MCA_mtl_ofi_provider_include=$stock_provider"
  'OMPI_MCA_btl=self,ofi' OMPI_MCA_osc=^ucx OMPI_MCA_coll_ucc_enable=0)
# Open MPI crashes as it makes a window on that provider, so its own shared memory sets the bar here.
one_sided_jobs='mpi4py/openmpi/(rma|rma_nb|win)/.*'

# on_provider COMMAND...: runs it on this job's libraries and provider, within the time limit.
on_provider() {
  local selection=("VERBLINE_TRANSPORT=$path" VERBLINE_STATS=1 MPIR_CVAR_NOLOCAL=1 "$root/$out/prefix/bin/verbline" exec --)
  if [[ $path == stock && $job =~ ^($one_sided_jobs)$ ]]; then
    selection=(OMPI_MCA_pml=ob1 'OMPI_MCA_btl=self,sm' OMPI_MCA_osc=^ucx)
  elif [ "$path" = stock ]; then
    selection=("${stock_selection[@]}")
  fi
  timeout --kill-after 10 "$limit" nice env "LD_LIBRARY_PATH=$prefix/lib${more_libraries:+:$more_libraries}" "${selection[@]}" "$@"
}

# launch PROGRAM...: ranks may outnumber the cores, so each MPI is told to give way when idle.
launch() {
  local open_mpi=(--allow-run-as-root --oversubscribe --bind-to none --mca mpi_yield_when_idle 1)
  if [ "$path" = verbs ]; then
    local flags
    mapfile -t flags < <(relay_flags "$stack" "$root/$out/relay" "$ranks")
    # Open MPI passes neither variable on, and the ranks' temporary files must be in both guests.
    set -- "${flags[@]}" env "LD_LIBRARY_PATH=$prefix/lib${more_libraries:+:$more_libraries}" "TMPDIR=$PWD" "$@"
  fi
  case $stack in
    mpich)
      MPIR_CVAR_CH4_PROGRESS_THROTTLE=1 MPIR_CVAR_CH4_PROGRESS_THROTTLE_NO_PROGRESS_COUNT=16 \
        on_provider "$prefix/bin/mpiexec" -n "$ranks" "$@"
      ;;
    openmpi) on_provider "$prefix/bin/mpiexec" "${open_mpi[@]}" -n "$ranks" "$@" ;;
    openmpi4) on_provider mpiexec.openmpi "${open_mpi[@]}" -n "$ranks" "$@" ;;
  esac
}

# Prints the patterns of the tests that are left out of $job, or `-` for all of it.
excluded_tests() {
  local jobs tests _
  while read -r jobs tests _; do
    if [[ $jobs != \#* && $job =~ ^($jobs)$ ]]; then echo "$tests"; fi
  done < "$root/scripts/conformance.d/exclusions"
}

# result_file PATH JOB: its one line is VERDICT PASSED SKIPPED MESSAGES SECONDS [CAUSE].
result_file() { echo "$root/$out/$1/${2//\//.}.result"; }

# Sets `cause` unless Verbline did all that the stock provider did, and on the right transport.
judge() {
  local expected _
  read -r _ expected _ < "$(result_file stock "$job")"
  messages=$(counter messages_received "$log")
  if ((passed < expected)); then
    cause="passed $passed tests, and $expected on the stock provider"
  elif (($(grep -ac 'verbline stats:' "$log") < ranks)) && [[ $job != rsmpi/*/derive_preinit_panic/* ]]; then
    # That example never starts MPI.
    cause='some rank did not open and close a Verbline endpoint'
  elif [[ $stack == openmpi* && $job != */derive_preinit_panic/* ]] && (($(grep -ac 'verbline pml: ' "$log") < ranks)); then
    cause='some rank did not run on the PML'
  elif (($(counter frames_sent "$log") > 0)) && ! carried_by "$path" "$log"; then
    cause="the counters show traffic that was not on $path"
  fi
}

# run_job PATH JOB SECONDS
run_job() {
  local path=$1 job=$2 limit=$3 suite stack name ranks prefix provider=verbline shared=$root/$out
  local result log directory temporary counts status=0 started=$SECONDS passed=0 skipped=0 messages=0 cause='' verdict=passed
  IFS=/ read -r suite stack name ranks <<< "$job"
  prefix=$(stack_prefix "$stack")
  result=$(result_file "$path" "$job")
  log=${result%.result}.log
  [ "$path" != stock ] || provider=$stock_provider
  # Both guests see the first. The launcher's sockets need the second.
  [ "$path" != verbs ] || shared=/run/common
  directory=$(mktemp -d -p "$shared") temporary=$(mktemp -d)
  (cd "$directory" && TMPDIR=$temporary "${suite}_run") < /dev/null > "$log" 2>&1 || status=$?
  rm -rf "$directory" "$temporary"
  if [ "$status" = 124 ]; then
    cause="stopped after $limit s"
  elif [ "$status" != 0 ]; then
    cause="exit status $status"
  elif ! counts=$("${suite}_count"); then
    cause='its report does not show success'
  else
    read -r passed skipped <<< "$counts"
    [ "$path" = stock ] || judge
  fi
  [ -z "$cause" ] || verdict=failed
  echo "$verdict $passed $skipped $messages $((SECONDS - started)) $cause" > "$result"
  say "$path: $job $verdict in $((SECONDS - started)) s${cause:+: $cause}"
}

# pending PATH: prints the planned jobs that passed on the stock provider and have not yet run here.
pending() {
  local job verdict _
  while read -r job; do
    read -r verdict _ < "$(result_file stock "$job")"
    if [[ $verdict == passed && ! -e $(result_file "$1" "$job") ]]; then echo "$job"; fi
  done < "$root/$out/plan"
}
