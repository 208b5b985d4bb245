# shellcheck shell=bash
# shellcheck disable=SC2154 # ci/mpi sets work, verbline and mpis.
# Runs the cases of the C files here, and judges Verbline's counters.

build_cases() {
  local source rpath=()
  [ "$1" = openmpi4 ] || rpath=("-Wl,-rpath,${prefixes[$1]}/lib")
  for source in tests/mpi/*.[ch] tests/mpi "${prefixes[$1]}/bin"; do
    [ "$work/cases-$1" -nt "$source" ] || {
      MPICH_CC=gcc OMPI_CC=gcc "$(mpi_program "$1" mpicc)" -O1 -g -pthread -Wall -Wextra -Werror "${rpath[@]}" \
        tests/mpi/*.c -o "$work/cases-$1"
      return
    }
  done
}

# run_job MPI CASES PATH: PATH is shm or verbs.
run_job() {
  local mpi=$1 name=$2 selection=(env "VERBLINE_TRANSPORT=$3" "$verbline" exec --) rank=(env) ranks=4
  # Only the variables that are named here reach another host.
  [ -z "${TEST_BURST:-}" ] || rank+=("TEST_BURST=$TEST_BURST")
  # Each receive of a burst can wait for the sender to get a processor.
  # shellcheck disable=SC2034 # `launch` reads it.
  [[ $name != a_burst_* ]] || local seconds=900
  # MPICH connects some ranks as it starts: of four, every pair.
  [[ $name != a_stopped_* ]] || ranks=6
  if [[ $name == a_shared_window_* && $mpi == mpich ]]; then
    # Two nodes, so that there is both memory to share and traffic for Verbline.
    rank+=(-u MPIR_CVAR_NOLOCAL TEST_RANKS_PER_NODE=2)
    [ -n "$two_hosts" ] || selection=(env MPIR_CVAR_NUM_CLIQUES=2 "${selection[@]}")
  else
    rank+=("TEST_RANKS_PER_NODE=$((${two_hosts:-0} ? 2 : 4))")
  fi
  # shellcheck disable=SC2086 # Several names.
  launch "$mpi" "$ranks" "${selection[@]}" LAUNCHER "${rank[@]}" "$work/cases-${mpi%-fallback}" $name
}

# objection MPI CASES PATH LOG: prints why the job does not count as a pass on Verbline, if so.
objection() {
  local log=$4 each=32 frames
  if [ "$(grep -ac '^rank [0-3] passed' "$log")" != 4 ]; then
    echo 'some rank did not pass'
  elif (($(busy_endpoints "$log" 1) < 4)) || ! carried_by "$3" "$log"; then
    echo "the counters do not show every rank's traffic on $3"
  elif [[ $2 == spawned_* ]] && (($(busy_endpoints "$log" 1) != 6)); then
    echo 'the spawned processes did not use Verbline'
  elif [[ $1 == openmpi* && $(open_mpi_path_taken "$log") != "$([[ $1 == *-fallback ]] && echo provider || echo pml)" ]]; then
    echo "the counters show the other path: $(open_mpi_path_taken "$log")"
  elif [[ $2 == pml_moves_* ]]; then
    (($(counter bytes_copied "$log") < 1 << 20)) || echo "$(counter bytes_copied "$log") bytes were packed or unpacked"
  elif [[ $2 == puts_and_gets_* ]]; then
    # Within a host, Open MPI reaches a window that it allocated through its own shared memory.
    [[ $2 != *allocated* || $1 == mpich ]] || each=$((${two_hosts:-0} ? 16 : 0))
    if [[ $1 == openmpi4* ]]; then
      # A quarter of the operations are large.
      (($(counter bytes_received "$log") >= each * 300000 / 4)) || echo 'the windows were not carried as messages'
    elif (($(counter puts "$log") < each || $(counter gets "$log") < each)); then
      echo "of $each each, only $(counter puts "$log") puts and $(counter gets "$log") gets were Verbline's"
    fi
  elif [[ $2 == a_stream_of_sends_* && $1 == *-fallback ]]; then
    # btl/ofi asks to hear of each message that it does not inject, and the scheduler decides how many
    # answers share a frame. Those are the 2000 long ones, and on shared memory at most 50 short ones
    # for each 126 credits. On verbs credits start at 4, so there it may be any number.
    [ "$3" != shm ] || (($(counter delivery_requests "$log") < 3000)) \
      || echo "$(counter delivery_requests "$log") of 4000 messages asked for an acknowledgement"
  elif [[ $2 == a_stream_of_sends_* ]]; then
    frames=$(grep -aoP 'messages_received=4\d{3} .* frames_sent=\K\d+' "$log") || frames=
    [[ $frames =~ ^[0-9]+$ ]] && ((frames < 400)) || echo "the receiver of 4000 messages sent ${frames:-unknown} frames"
  fi
}

# exclusion MPI CASE: prints why the case is left out, or fails. Each fails without Verbline too.
exclusion() {
  if [[ ${1%-fallback} == openmpi && -n $two_hosts && $2 == two_groups_connect_* ]]; then
    echo "its launcher hangs or crashes when the groups span hosts, under pml ob1 on tcp too"
  elif [[ $1 == openmpi-fallback && -n $two_hosts && $2 == spawned_* ]]; then
    echo "its launcher often aborts as it joins groups that span hosts, under pml ob1 on tcp too"
  elif [[ $1 == openmpi4 && -n $two_hosts && $2 == spawned_* ]]; then
    echo "with no free slot its launcher makes the children on both hosts rank 1, under pml ob1 on tcp too"
  elif [[ $1 == *-fallback && $2 == threads_free_and_cancel_* ]]; then
    echo "ob1 loses a message if one thread cancels a receive that another has just matched, on its own shared memory too"
  elif [[ $1 == *-fallback && -n $two_hosts && $2 == sessions_* ]]; then
    echo "once the MPI has started again, ob1 dials the old addresses of other hosts, on tcp too"
  else
    return 1
  fi
}

# plan NAME...: prints each job's cases on a line. Starting a job is slow, so only the cases with
# counters or a set-up of their own run alone.
plan() {
  local lines alone='^(puts_and_gets|a_stream|spawned|a_shared_window|a_burst|a_late|a_stopped|pml_(copies|moves)|sessions)_' last='^a_rank_finalizes_'
  lines=$(printf '%s\n' "$@")
  { grep -E '^threads_' <<< "$lines" || true; } | xargs --no-run-if-empty
  { grep -Ev "$alone|$last|^threads_" <<< "$lines" || true; grep -E "$last" <<< "$lines" || true; } | xargs --no-run-if-empty
  grep -E "$alone" <<< "$lines" || true
}

# try_job MPI CASES PATH: runs it, and prints a line for each case, and the cause of a failure.
try_job() {
  local log=$work/$1-$3-${2%% *}.log cause name
  if run_job "$@" &> "$log"; then cause=$(objection "$@" "$log"); else cause="exit status $?"; fi
  for name in $2; do echo "test $1::$name ... $([ -z "$cause" ] && echo ok || echo FAILED)"; done
  [ -z "$cause" ] || { echo "$cause; see $log" && { grep -av 'verbline stats:' "$log" | tr -d '\0' | head -n 12 || true; }; }
}

# try_cases PATH: on one host, the jobs that mostly sleep start first and run beside the others.
try_cases() {
  local mpi name cause job names jobs=() sleepers=() reports=()
  for mpi in "${mpis[@]}"; do
    names=()
    for name in $("$work/cases-${mpi%-fallback}" | grep -E "${TEST_CASES:-.}"); do
      if [[ $name == pml_* && ($mpi != openmpi* || $mpi == *-fallback) ]]; then
        continue
      elif cause=$(exclusion "$mpi" "$name"); then
        echo "test $mpi::$name ... excluded: $cause"
      elif [[ -z $two_hosts && $name =~ ^a_(late|stopped)_ ]]; then
        reports+=("$work/$mpi-$name.report")
        (renice 10 "$BASHPID" > /dev/null && seconds=180 try_job "$mpi" "$name" "$1") > "${reports[-1]}" &
        sleepers+=($!)
      else
        names+=("$name")
      fi
    done
    while read -r job; do jobs+=("$mpi $job"); done < <(plan "${names[@]}")
  done
  for job in "${jobs[@]}"; do try_job "${job%% *}" "${job#* }" "$1"; done
  for job in "${!sleepers[@]}"; do
    wait "${sleepers[job]}" || echo "test ${reports[job]} ... FAILED"
    cat "${reports[job]}"
  done
}

# run_cases PATH
run_cases() {
  local lines=$work/$1.report passed failed excluded
  try_cases "$1" | tee "$lines"
  passed=$(grep -ac '^test .* ok$' "$lines") failed=$(grep -ac '^test .* FAILED$' "$lines") \
    excluded=$(grep -ac '^test .* excluded: ' "$lines") || true
  echo "test result: $( ((failed)) && echo FAILED || echo ok). $passed passed; $failed failed; $excluded excluded; on $1"
  [ "$failed" = 0 ]
}
