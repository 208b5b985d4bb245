# shellcheck shell=bash
# The suites again and again beside a process that keeps a processor busy, to find the tests that
# assume an order or a speed. Every round runs, and any failure fails the stage. SOAK_ROUNDS is their
# number (10), and SOAK_STAGES names the stages of scripts/test (all that run tests of the library).

run() {
  local rounds=${SOAK_ROUNDS:-10} round stages failures=0 log
  [[ $rounds =~ ^[1-9][0-9]*$ ]] || die "SOAK_ROUNDS cannot be \`$rounds\`: use a whole number"
  read -ra stages <<< "${SOAK_STAGES:-unit provider one-host two-hosts c-api launchers mpi}"
  setpriv --pdeathsig KILL sh -c 'while :; do :; done' &
  # shellcheck disable=SC2064 # The process's number is wanted now.
  trap "kill $!" EXIT
  for ((round = 1; round <= rounds; round++)); do
    # shellcheck disable=SC2154 # scripts/soak sets it.
    log=$out/round-$round.log
    # shellcheck disable=SC2065 # This is not the builtin.
    if scripts/test "${stages[@]}" &> "$log"; then
      say "round $round: $(tail -n 1 "$log")"
    else
      failures=$((failures + 1))
      say "round $round failed, as $log shows: $(tail -n 1 "$log")"
    fi
  done
  [ "$failures" = 0 ] || die "$failures of $rounds rounds failed"
}
