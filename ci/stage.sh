# shellcheck shell=bash
# What the stages share: finding the test programs, and the rule that running no test is a failure.
set -euo pipefail
shopt -s inherit_errexit
# shellcheck source=scripts/lib/system.sh
. "$(dirname "${BASH_SOURCE[0]}")/../scripts/lib/system.sh"
cd "$root"

# test_programs [JQ_CONDITION]: builds the tests, and prints their programs.
test_programs() { cargo_executables ".profile.test and (${1:-true})" test --no-run; }

# counted COMMAND...: runs a test runner, and fails unless it succeeds and some test passed.
counted() {
  local log status=0
  log=$(mktemp)
  "$@" | tee "$log" || status=$?
  if [ "$status" = 0 ] && ! grep -Eq 'test result: ok\. [1-9][0-9]* passed' "$log"; then
    say "no test ran in: $*"
    status=1
  fi
  rm -f "$log"
  return "$status"
}
